#!/bin/sh
# Does what a boot would do, so that an install needs no reboot.
set -eu

# Modules may be built in and sysctls locked. The kubelet reports what is really missing.
modprobe -a overlay br_netfilter || true
/usr/lib/systemd/systemd-sysctl /etc/sysctl.d/90-kubebale.conf || true

if [ -e /etc/tmpfiles.d/kubebale-etcd.conf ]; then
  systemd-sysusers /etc/sysusers.d/kubebale-etcd.conf || true
  systemd-tmpfiles --create /etc/tmpfiles.d/kubebale-etcd.conf || true
fi

mkdir -p /etc/kubernetes/manifests /run/kubebale
# containerd gives each pod a copy of /etc/hosts, and of /etc/resolv.conf if the kubelet's file says nothing.
[ -e /etc/hosts ] || printf '127.0.0.1 localhost\n::1 localhost\n' > /etc/hosts || true
echo 'options ndots:1' > /run/kubebale/no-resolv.conf
for resolver in /run/systemd/resolve/resolv.conf /etc/resolv.conf /run/kubebale/no-resolv.conf; do
  [ ! -e "$resolver" ] || break
done
ln -sf "$resolver" /run/kubebale/resolv.conf

# The host sends to a Service only if it has a route there, although kube-proxy then picks another address. The table
# `default` is asked last, so a host's own routes come first. A bridge without ports outlasts a change of the network.
route_services() {
  ip link show dev $DEVICE > /dev/null 2>&1 || ip link add name $DEVICE type bridge || return
  ip link set dev $DEVICE up || return
  hold_addresses || return
  for range in $SERVICES; do
    ip route replace "$range" dev $DEVICE table default || return
    case $range in *:*) ip -6 rule add priority 32767 table default protocol kernel 2> /dev/null || true ;; esac
  done
}

# An appliance's node has its addresses here, where no link can take them away.
hold_addresses() {
  for held in $(ip -o address show dev $DEVICE scope global | sed 's,.* inet6* \([^ /]*\).*,\1,'); do
    case " $ADDRESSES " in *" $held "*) ;; *) ip address flush dev $DEVICE to "$held" ;; esac
  done
  for address in $ADDRESSES; do
    case $address in
      *:*) ip address replace "$address" dev $DEVICE nodad ;;
      *) ip address replace "$address" dev $DEVICE ;;
    esac || return
  done
}

DEVICE=kubebale-svc SERVICES='' ADDRESSES=''
# shellcheck source=/dev/null
[ ! -e /etc/kubebale/host.env ] || . /etc/kubebale/host.env
# `kubebale status` tells if a host is left without a route.
[ -z "$SERVICES" ] || route_services || true
