#!/bin/sh
# Keeps etcd from starting on an empty disk until the other control-plane nodes have been asked. The node then joins
# the cluster that lives, or founds one if it is a founder and every other node says that it has no data.
#
#   kubebale-etcd-join          asks, and joins or founds; the unit runs this
#   kubebale-etcd-join hold     fences an empty disk; the kubelet runs this before it starts
#   kubebale-etcd-join found    founds without waiting for the nodes that do not answer
set -euf
VARIABLES=/etc/kubebale/etcd-join.env
[ -e $VARIABLES ] || exit 0
PATH=$(dirname "$0"):$PATH
# etcd's peer port offers HTTP/2, but speaks only HTTP/1.
export LC_ALL=C DISABLE_HTTP2=1 NO_PROXY='*' KUBECACHEDIR=/var/cache/kubebale
PEER='' SERVERS='' ENDPOINT='' DATA='' DATA_IN_POD='' FOUNDERS=''
# shellcheck source=/dev/null
. $VARIABLES
PKI=/etc/kubernetes/pki/etcd LOCAL=https://127.0.0.1:2379
MANIFEST=/etc/kubernetes/manifests/etcd.yaml TEMPORARY_POD=/etc/kubernetes/manifests/kubebale-etcd-join.yaml
# `deploy` leaves the first mark once it has seen that no host has data. This script leaves the second.
DEPLOY_FOUNDS=/var/cache/kubebale/founding MAY_FOUND=/run/kubebale/etcd-may-found
WORK=$DATA/kubebale-join WORK_IN_POD=${DATA_IN_POD:-$DATA}/kubebale-join
NO_DATA=kubebale-no-data

say() {
  [ "$*" = "${said:-}" ] || echo "$*"
  said=$*
}

# The disk.

# The database counts for a member whose log is on another disk.
has_data() { [ -f "$DATA/member/snap/db" ] || (set +f && set -- "$DATA"/member/wal/*.wal && [ -e "$1" ]); }

# Whether etcd's pod has this flag, or its variable.
has_setting() {
  grep -qs -e "^    - [\"']\\?--$1=[^\"']" -e "^    - name: ETCD_$(echo "$1" | tr '[:lower:]-' '[:upper:]_')\$" $MANIFEST
}

# etcd cannot start while `member` is a file. `deploy` and `restore` put one there too, with other words.
is_asking() { [ -f "$DATA/member" ] && grep -q ^kubebale-etcd-join "$DATA/member"; }
is_founder() { case " $FOUNDERS " in *" ${1%:*}:2380 "*) ;; *) return 1 ;; esac; }
has_fresh_mark() { [ -e $DEPLOY_FOUNDS ] && [ ! -s $DEPLOY_FOUNDS ]; }
may_found() { is_founder "$PEER" && { has_fresh_mark || [ -e $MAY_FOUND ]; }; }

# A node that has had data must ask again. `deploy` still needs its mark to finish, so that one stays, with a size.
spend_marks() {
  rm -f $MAY_FOUND
  ! has_fresh_mark || truncate -c -s 1 $DEPLOY_FOUNDS || rm -f $DEPLOY_FOUNDS
}

fence() {
  if may_found || has_data || [ -f "$DATA/member" ]; then return; fi
  mkdir -p "$(dirname "$DATA")"
  (umask 077 && mkdir -p "$WORK")
  [ ! -d "$DATA/member" ] || mv -T "$DATA/member" "$DATA/member-without-log-$(date +%s)"
  echo 'kubebale-etcd-join holds etcd back with this file, and its journal says why.' > "$WORK/fence-$$"
  sync "$WORK/fence-$$"
  mv -T "$WORK/fence-$$" "$DATA/member"
}

# etcd, through kubectl, which is the one TLS client that every control-plane node has.

etcd_as() {
  pair=$PKI/$1
  shift
  kubectl --kubeconfig /dev/null --request-timeout 5s --certificate-authority $PKI/ca.crt \
    --client-certificate "$pair.crt" --client-key "$pair.key" --server "$@"
}
etcd() { etcd_as healthcheck-client "$@" 2> /dev/null; }
call() { echo "$3" | etcd "$1" create --raw "/v3/$2" -f -; }
has_quorum() { call "$1" kv/range '{"key": "aGVhbHRo"}' > /dev/null; }

# Prints the members that a node knows, or the error. The peer port answers without a quorum too. It takes a peer's
# certificate only from that peer's address, so that one is shown only where no other is allowed.
ask_peer() {
  shown=healthcheck-client
  if has_setting peer-cert-allowed-cn || has_setting peer-cert-allowed-hostname; then shown=peer; fi
  etcd_as $shown "${1%:*}:2380" get --raw /members 2>&1
}
member_lines() { tr '{' '\n' | grep '"peerURLs"'; }
members_at() { ask_peer "$1" | member_lines; }
own_member() { echo "$1" | grep -F "\"$PEER\""; }
id_of() { echo "$1" | sed -n 's/.*"id":\([0-9]*\).*/\1/p'; }
urls_of() { echo "$2" | sed -n "s/.*\"$1\":\[\"//p" | sed 's/"\].*//; s/","/ /g'; }
serves_locally_as() { call $LOCAL maintenance/status '{}' | tr -d ' \n' | grep -qF "\"member_id\":\"$1\""; }

# A temporary pod is etcd's own without its probes, and with more flags. The last of a repeated flag counts.
# etcd refuses a flag beside its variable, so those variables get other names.

start_temporary() {
  pod=$1
  shift
  stop_temporary
  rm -rf "${WORK:?}/$pod"
  after_command=$(sed -n '/^  - command:$/,$ { /^    [a-z]/ { =; q; }; }' $MANIFEST)
  (
    umask 077
    {
      sed "$after_command,\$d; s/^  name: etcd\$/  name: etcd-$pod/" $MANIFEST
      printf '%s\n' "--data-dir=$WORK_IN_POD/$pod" "$@" | sed "s/'/''/g; s/[\$]/&&/g; s/.*/    - '&'/"
      tail -n "+$after_command" $MANIFEST | sed -E '/^    [a-z]*Probe:$/,/^      timeoutSeconds:/d
        s/^(    - name: )(ETCD_(NAME|DATA_DIR|WAL_DIR|CONFIG_FILE|INITIAL_CLUSTER(_STATE|_TOKEN)?))$/\1UNUSED_\2/'
    } > "${MANIFEST%/*}/.etcd-$pod"
  ) && mv "${MANIFEST%/*}/.etcd-$pod" $TEMPORARY_POD && running=$pod
}

# A kubelet that has not reached an API server leaves a removed pod running, though it does not start it again.
kill_temporary() {
  while found=$(set +f && grep -lszxF -e "--data-dir=$WORK_IN_POD/$1" /proc/[0-9]*/cmdline || true) && [ -n "$found" ]; do
    for process in $(echo "$found" | cut -d / -f 3); do kill -KILL "$process" 2> /dev/null || true; done
    sleep 0.2
  done
}

stop_temporary() {
  rm -f $TEMPORARY_POD
  running=''
  kill_temporary no-data
  kill_temporary learner
}

# A refused connection may be a member that is rebooting, so a node without data says so, through an etcd of that name.
# Its one peer does not exist, so it never has a quorum and stores nothing.
announce_no_data() {
  [ "$running" != no-data ] || return 0
  own_name=$NO_DATA-$(cat /proc/sys/kernel/random/uuid)
  start_temporary no-data "--name=$own_name" "--initial-cluster=$own_name=$PEER,nobody=unix://nobody:0" \
    --initial-cluster-state=new --initial-cluster-token=$NO_DATA --wal-dir= --config-file=
}

# The question.

# Sets `server` and `members` if a node is within a quorum. Else `living` has the nodes that hold a cluster's data,
# `silent` those that may, and `starting` the founders whose etcd runs but has never served. `strangers` answer,
# but not to this node's certificates.
survey() {
  server='' members='' living='' silent='' starting='' strangers=''
  for url in $(echo "$SERVERS $discovered" | tr ' ' '\n' | sort -u); do
    [ "${url%:*}" != "${PEER%:*}" ] || continue
    host=${url#*//}
    answer=$(ask_peer "$url") || true
    if ! listed=$(echo "$answer" | member_lines); then
      case $answer in
        *x509:* | *tls:*) strangers="$strangers ${host%:*}" ;;
        *) silent="$silent ${host%:*}" ;;
      esac
    elif echo "$listed" | grep -qF "\"$NO_DATA-"; then
      continue
    elif is_founder "$url" && own_member "$listed" > /dev/null && ! echo "$listed" | grep -q '"clientURLs"'; then
      # A member gets its client URLs when it first has a quorum.
      starting="$starting ${host%:*}"
    elif has_quorum "$url" && members=$(members_at "$url"); then
      server=$url
      return
    else
      living="$living ${host%:*}"
    fi
  done
  [ -z "$ENDPOINT" ] || ask_endpoint
}

api() { kubectl --kubeconfig /etc/kubernetes/super-admin.conf --server "$ENDPOINT" --request-timeout 3s "$@"; }

# A load balancer without a backend ends the connection in many ways, but none of them is about a certificate.
is_about_certificates() { echo "$1" | grep -q -e x509: -e 'tls: .*certificate' -e 'must be logged in'; }

# The cluster may have control-plane nodes that are later than this node's archive.
ask_endpoint() {
  if answer=$(api get --raw /version 2>&1); then
    living="$living $ENDPOINT"
    touch "$WORK/endpoint-has-answered"
    for address in $(api -n default get endpointslice kubernetes -o 'jsonpath={.endpoints[*].addresses[*]}' 2> /dev/null); do
      case $address in *:*) address="[$address]" ;; esac
      case $discovered in *"//$address:"*) ;; *) discovered="$discovered https://$address:2379" ;; esac
    done
  elif is_about_certificates "$answer"; then
    strangers="$strangers $ENDPOINT"
    touch "$WORK/endpoint-has-answered"
  elif [ -e "$WORK/endpoint-has-answered" ]; then
    silent="$silent $ENDPOINT"
  fi
}

about_strangers() {
  echo "An answer comes from$strangers, but not to this node's certificates. Check the clock, and install the node's current archive."
}

allow_founding() { mkdir -p "${MAY_FOUND%/*}" && touch $MAY_FOUND; }

# etcd and the API server have been failing until now, and a restart ends the kubelet's back-off.
restart_kubelet() { systemctl try-restart --no-block kubelet.service; }

ask() {
  survey
  if [ -z "$server$living$silent$strangers" ] && is_founder "$PEER"; then
    # A member that is replaying its log looks for a moment like one that is starting, so those are asked twice.
    [ -z "$starting" ] || [ "$starting" = "$was_starting" ] || { was_starting=$starting && return 1; }
    say "No other control-plane node has a cluster's data."
    allow_founding
    return
  fi
  was_starting=''
  [ "$running" = learner ] || announce_no_data || return
  if [ -n "$server" ]; then
    join
  elif [ -n "$living" ]; then
    say "Waiting for a quorum of the cluster that lives on$living. If too many members are lost, run: kubebale restore --from-node"
  elif [ -n "$strangers" ]; then
    say "$(about_strangers)"
  elif is_founder "$PEER"; then
    say "Waiting for$silent, which may hold the cluster's data. If you know that there is none, run: kubebale-etcd-join found"
  else
    say "Waiting for a cluster to join.${silent:+ No answer comes from$silent.}"
  fi
  return 1
}

# Joining.

# etcd matches the other members by their URLs, so their ids will do for names.
initial_cluster() {
  echo "$members" | while read -r member; do
    name=$(id_of "$member")
    ! own_member "$member" > /dev/null || name=kubebale-learner
    for url in $(urls_of peerURLs "$member"); do echo "$name=$url"; done
  done | paste -s -d , -
}

# The member with this node's URL is lost if this host itself answers there, and no other member is connected to it.
is_lost() {
  connected="^etcd_network_active_peers{.*Remote=\"$(printf %x "$1")\"} [1-9]"
  for url in $server $(urls_of clientURLs "$(echo "$members" | grep -vF "\"$PEER\"")"); do
    metrics=$(etcd "$url" get --raw /metrics) || [ "$url" != "$server" ] || return
    ! echo "$metrics" | grep -q "$connected" || return
  done
}

add_learner() {
  if has_setting wal-dir || has_setting config-file; then
    say "A cluster lives on $server. With wal-dir or a configuration file, a member has to be joined by hand."
    return 1
  fi
  if ! members_at "$PEER" | grep -qF "\"$own_name\""; then
    say "Waiting for the pod etcd-no-data to answer at $PEER. This host must have that address."
    return 1
  fi
  id=$(id_of "$(own_member "$members")")
  if [ -n "$id" ]; then
    is_lost "$id" || { say "Waiting, since the cluster is connected to another member at $PEER." && return 1; }
    is_asking && call "$server" cluster/member/remove "{\"ID\": \"$id\"}" > /dev/null || return
    say "Removed the member $(printf %x "$id"), whose data this node has lost."
  fi
  is_asking || return
  if ! call "$server" cluster/member/add "{\"peerURLs\": [\"$PEER\"], \"isLearner\": true}" > /dev/null; then
    say "Waiting for etcd to take a learner. It takes one at a time, and only while all of its members are up."
    return 1
  fi
  members=$(members_at "$server") || return
  cluster=$(initial_cluster)
  say "Catching up as a learner."
  start_temporary learner --name=kubebale-learner "--initial-cluster=$cluster" --initial-cluster-state=existing
}

# The flags of etcd's own pod may be long out of date, but it ignores them once it has data. So a learner fetches that.
join() {
  if [ "$running" != learner ]; then
    add_learner
  elif serves_locally_as "$(id_of "$(own_member "$members")")" && is_asking; then
    # The learner still holds the ports, so etcd's own pod cannot start between these two steps.
    rm "$DATA/member" && mv -T "$WORK/learner/member" "$DATA/member"
    stop_temporary
    ! has_data || restart_kubelet
  elif [ "$cluster" != "$(initial_cluster)" ]; then
    stop_temporary
  else
    # The kubelet may have been about to start this one when its file was removed.
    kill_temporary no-data
  fi
}

# The learner is promoted only once etcd's own pod runs: a voter that is down would cost a cluster of two its quorum.
promote() {
  survey
  [ -n "$server" ] || { say "Waiting for a quorum, to become a voting member." && return 1; }
  own=$(own_member "$members") || { say "This node has etcd's data, but is no member." && return 1; }
  case $own in *'"isLearner":true'*) ;; *) return 0 ;; esac
  serves_locally_as "$(id_of "$own")" && call "$server" cluster/member/promote "{\"ID\": \"$(id_of "$own")\"}" > /dev/null
}

# Each step follows from the disk and the members, so a run that was cut off is simply run again.
step() {
  # shellcheck source=/dev/null
  . $VARIABLES
  if has_data; then
    spend_marks
    [ -d "$WORK" ] || return 0
    stop_temporary
    promote && say "This node is a voting member."
  elif [ -f "$DATA/member" ] && ! is_asking; then
    say "Leaving the join to kubebale: see $DATA/member."
  elif may_found || { fence && ask; }; then
    stop_temporary
    if is_asking; then
      say "Founding the cluster."
      rm -rf "$WORK" "$DATA/member"
      restart_kubelet
    fi
    return 1
  else
    return 1
  fi
}

running='' discovered='' own_name='' cluster='' was_starting=''
case ${1:-} in
  '')
    trap 'stop_temporary; rm -f $MAY_FOUND; exit 0' TERM
    stop_temporary
    until step; do sleep 1; done
    stop_temporary
    rm -rf "$WORK"
    ;;
  hold)
    ! has_data || spend_marks || true
    fence
    if is_asking; then systemctl start --no-block kubebale-etcd-join.service; else rm -f $TEMPORARY_POD; fi
    ;;
  found)
    is_asking || { echo "This node is not waiting to found a cluster." >&2 && exit 1; }
    is_founder "$PEER" || { echo "This node is none of etcd.founders: run this on those." >&2 && exit 1; }
    survey
    [ -z "$server$living" ] || { echo "A cluster lives on${server:+ $server}$living, so this node founds none." >&2 && exit 1; }
    [ -z "$strangers" ] || { echo "$(about_strangers) This node founds no cluster." >&2 && exit 1; }
    allow_founding
    systemctl start --no-block kubebale-etcd-join.service
    echo "This node founds the cluster now."
    ;;
  *) echo "usage: kubebale-etcd-join [hold | found]" >&2 && exit 2 ;;
esac
