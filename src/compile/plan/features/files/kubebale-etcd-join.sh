#!/bin/sh
# Adds this node to etcd as a learner, and promotes it once it has caught up. It waits until the members
# are exactly those that its manifest expects, so nodes join one at a time, in the lock's order.
set -euf
PATH=$(dirname "$0"):$PATH
export LC_ALL=C
PEER='' EARLIER='' SERVERS='' DATA=''
# shellcheck source=/dev/null
. /etc/kubebale/etcd-join.env
PKI=/etc/kubernetes/pki/etcd

# call METHOD JSON: kubectl is the one TLS client that every control-plane node has.
call() {
  for server in $SERVERS; do
    if answer=$(echo "$2" | kubectl --kubeconfig /dev/null --server "$server" --request-timeout 5s \
      --certificate-authority $PKI/ca.crt --client-certificate $PKI/healthcheck-client.crt \
      --client-key $PKI/healthcheck-client.key create --raw "/v3/cluster/member/$1" -f - 2> /dev/null); then
      echo "$answer" | tr -d ' \n'
      return
    fi
  done
  return 1
}

say() {
  [ "$1" = "${said:-}" ] || echo "$1"
  said=$1
}

step() {
  if [ -f "$DATA/member" ]; then
    echo "Leaving the join to kubebale: see $DATA/member."
    exit 0
  fi
  members=$(call list '{}' | tr '{' '\n' | grep '"peerURLs"') || {
    say "Waiting for a member to answer: $SERVERS"
    return 1
  }
  own=$(echo "$members" | grep -F "\"$PEER\"") || true
  present=$(echo "$members" | sed 's/.*"peerURLs":\["\([^"]*\)".*/\1/' | sort | tr '\n' ' ')
  case $own in
    *'"isLearner":true'*)
      say "Catching up as a learner."
      call promote "{\"ID\": $(echo "$own" | sed 's/.*"ID":\("[0-9]*"\).*/\1/')}" > /dev/null
      return
      ;;
    ?*) return 0 ;;
  esac
  if [ -e "$DATA/member/wal" ]; then
    say "This node is no member, but has etcd's data. To join again, remove $DATA/member."
  elif [ "$present" != "$EARLIER " ] || echo "$members" | grep -q '"isLearner":true'; then
    say "Waiting for the members to be $EARLIER, all voting. They are $present"
  elif call add "{\"peerURLs\": [\"$PEER\"], \"isLearner\": true}" > /dev/null; then
    # etcd has been failing until now, and a restart ends the kubelet's back-off.
    systemctl try-restart --no-block kubelet.service
  fi
  return 1
}

until step; do sleep 2; done
echo "This node is a voting member."
