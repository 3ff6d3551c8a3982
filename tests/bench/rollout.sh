#!/bin/bash
# `deploy` of one API server flag to three control-plane nodes, beside the same change made by hand with no checks.
set -euo pipefail
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"
NUMBERS=(11 12 13)

ssh-keygen -q -t ed25519 -N '' -f key
cat > ssh-config <<TEXT
User root
IdentityFile $WORK/key
IdentitiesOnly yes
BatchMode yes
UserKnownHostsFile $WORK/known_hosts
StrictHostKeyChecking accept-new
TEXT
ln -s "$IMAGES/haproxy.tar" needed
mkdir three
{
  lab_spec | sed '/^\[cluster\]$/a api-access = "prefer-local"'
  printf '[network]\ncni = "routed"\n'
  for number in "${NUMBERS[@]}"; do server "cp-$number" "$number"; done
} > three/cluster.toml
for number in "${NUMBERS[@]}"; do
  boot "cp-$number" "$number"
  on "cp-$number" 'mkdir -p ~/.ssh; cat > ~/.ssh/authorized_keys' < key.pub
done

deploy() { quietly nsenter --net="/run/netns/$NET" kubebale deploy three/result --yes --ssh-config ssh-config "$@"; }
build() { quietly kubebale build --init three "$@"; }
build
deploy
on cp-11 'kubectl -n kube-system rollout status --timeout 3m deployment/coredns' > /dev/null

build --set api-server.args.max-requests-inflight=800
start=$EPOCHREALTIME
deploy -v
own=$(since "$start")
[ -z "${TIMELINE:-}" ] || { cp log "$TIMELINE/rollout.log"; on cp-12 'journalctl -o short-precise' > "$TIMELINE/rollout-cp-12.log"; }

start=$EPOCHREALTIME
for number in "${NUMBERS[@]}"; do
  # shellcheck disable=SC2016
  timeout 300 "$NODE_SH" exec "cp-$number" bash -ec '
    sed s/inflight=800/inflight=801/ /etc/kubernetes/manifests/kube-apiserver.yaml > /etc/kubernetes/next
    mv /etc/kubernetes/next /etc/kubernetes/manifests/kube-apiserver.yaml
    until pgrep -f "inflight=80[1] " && [ "$(curl -sk --max-time 1 https://127.0.0.1:6443/readyz)" = ok ]; do sleep 0.2; done' > /dev/null
done
peer=$(since "$start")
echo "| \`deploy\` of one API server flag to three nodes | $(calc %.1f "$own") s | three bare restarts $(calc %.1f "$peer") s | $(calc %.2f "$own / $peer") times as long |"
