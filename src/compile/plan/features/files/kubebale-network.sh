#!/bin/sh
# Keeps the routes to the other nodes' pods, and the masquerade of what leaves the cluster. It looks every
# few seconds, because a restart of the host's network or firewall removes them, and because nodes are added.
set -u
PATH=$PATH:/usr/sbin:/sbin
FOLDER=/etc/kubebale/network
CNI=/etc/cni/net.d/10-kubebale-nodes.conflist
FAULT=/run/kubebale/network-fault # `kubebale status` shows it
TUNNEL=kubebale0
PROTOCOL=107 # marks the routes as ours
MODE='' ADDRESS='' MAC='' GATEWAYS=''
# shellcheck source=/dev/null
. $FOLDER/env

uplink() { ip -o address show to "$ADDRESS" | { read -r _ name _ && echo "${name%@*}"; }; }
mtu_of() { ip -o link show dev "$1" | sed -n 's/.* mtu \([0-9]*\) .*/\1/p'; }
own_routes() { ip -4 route show proto $PROTOCOL && ip -6 route show proto $PROTOCOL; }

# All that `converge` reads or sets.
state() {
  cat $FOLDER/peers $CNI
  own_routes
  ip -o address show to "$ADDRESS"
  [ -z "$link" ] || mtu_of "$link"
  ip -o address show dev cni0
  if [ "$MODE" = vxlan ]; then
    ip -o address show dev $TUNNEL
    ip neighbour show dev $TUNNEL
  fi
  nft list table inet kubebale
} 2> /dev/null

# The gateway is on the tunnel too: what the host sends through it must come back through it.
make_tunnel() {
  ip -d link show dev $TUNNEL 2> /dev/null | grep -qF " local $ADDRESS " || {
    ip link delete $TUNNEL 2> /dev/null
    ip link add $TUNNEL address "$MAC" type vxlan id 107 local "$ADDRESS" dstport 4789 nolearning
  } || return
  ip link set $TUNNEL address "$MAC" mtu "$mtu" up || return
  for gateway in $GATEWAYS; do add_address "${gateway%/*}" $TUNNEL || return; done
}

add_address() {
  case $1 in
    *:*) ip address replace "$1" dev "$2" nodad ;;
    *) ip address replace "$1" dev "$2" ;;
  esac
}

route_to_peers() {
  failed=0
  while read -r name range hop mac address; do
    if [ "$MODE" = vxlan ]; then
      ip neighbour replace "$hop" lladdr "$mac" dev $TUNNEL nud permanent &&
        bridge fdb replace "$mac" dev $TUNNEL dst "$address" self permanent &&
        ip route replace "$range" via "$hop" dev $TUNNEL onlink proto $PROTOCOL || failed=1
    elif ! ip route replace "$range" via "$hop" proto $PROTOCOL 2> /dev/null; then
      echo "There is no direct link to $name at $hop: across routers, use cni = \"vxlan\"."
      failed=1
    fi
  done < $FOLDER/peers
  for range in $(own_routes | cut -d ' ' -f 1); do
    grep -qF " $range " $FOLDER/peers || ip route delete "$range" proto $PROTOCOL
  done
  return $failed
}

# The Node becomes Ready once this file is there.
write_cni() {
  mkdir -p ${CNI%/*}
  sed "s/\"MTU\"/$mtu/" $FOLDER/cni.json > $CNI.new || return
  if [ "$(cat $CNI 2> /dev/null)" = "$(cat $CNI.new)" ]; then rm $CNI.new; else mv $CNI.new $CNI; fi
}

# nft before 1.1.2 can crash on loading rules once a later one, in some pod, has made a set. It can still list ours.
masquerade() {
  refusal=$(nft -f $FOLDER/rules.nft 2>&1) && return
  [ $? -lt 128 ] || refusal="nft has crashed on another program's rules: upgrade nftables, or reboot."
  [ "$(nft list table inet kubebale 2> /dev/null | grep -o 'ip.* masquerade')" = "$(grep -o 'ip.* masquerade' $FOLDER/rules.nft)" ] && return
  echo "$refusal"
  return 1
}

converge() {
  [ -n "$link" ] || { echo "No interface has the address $ADDRESS."; return 1; }
  mtu=$(mtu_of "$link")
  if [ "$MODE" = vxlan ]; then
    case $ADDRESS in *:*) mtu=$((mtu - 70)) ;; *) mtu=$((mtu - 50)) ;; esac
    make_tunnel || return
  else
    ip link delete $TUNNEL 2> /dev/null
  fi
  # The bridge comes with the first pod.
  if ip link set cni0 up 2> /dev/null; then
    for gateway in $GATEWAYS; do add_address "$gateway" cni0 || return; done
    # Without a link-local address, the kernel cannot ask for a pod's MAC when it forwards a packet.
    case $GATEWAYS in *:*) add_address fe80::1/64 cni0 || return ;; esac
  fi
  # A fault of the rules must not keep the routes from being mended.
  if masquerade; then write_cni && route_to_peers; else route_to_peers; return 1; fi
}

# A restart leaves all in place. Only a node that has lost its settings takes the network down.
stop() {
  rm -f $FAULT
  if [ ! -e $FOLDER/env ]; then
    rm -f $CNI
    ip -4 route flush proto $PROTOCOL
    ip -6 route flush proto $PROTOCOL
    ip link delete $TUNNEL
    nft delete table inet kubebale
  fi 2> /dev/null
  exit 0
}
trap stop TERM

mkdir -p ${FAULT%/*}
settled=
said_before=
while [ -e $FOLDER/env ]; do
  link=$(uplink)
  now=$(state)
  # Until a pass changes nothing, so that a change during one is not taken for its result.
  if [ "$now" != "$settled" ]; then
    if said=$(converge 2>&1); then
      rm -f $FAULT
      settled=$now
    else
      echo "$said" > $FAULT
      settled=
    fi
    [ "$said" = "$said_before" ] || echo "${said:-The routes are in place.}"
    said_before=$said
  fi
  sleep 2 &
  wait $!
done
stop
