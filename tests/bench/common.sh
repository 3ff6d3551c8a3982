#!/bin/bash
# What the parts share. Each is given the kubebale to time, and works in a folder that goes when it ends.
export LAB=${LAB:-/var/tmp/kubebale-lab} NET=bench$$
BIN=$LAB/k8s/1.34/bin
IMAGES=$LAB/images/1.34
KUBEBALE=$(realpath "$1")
PROJECT=$(realpath "$(dirname "$0")/../..")
NODE_SH=$PROJECT/tests/lab/node.sh
PATH=$(dirname "$KUBEBALE"):$BIN:$LAB/tools/bin:$PATH
WORK=$(mktemp -d -p "$LAB")
cd "$WORK" || exit

clean_up() {
  for node in "$LAB/nodes/$NET"/*; do
    [ ! -d "$node" ] || "$NODE_SH" down "${node##*/}"
  done
  rm -rf "$WORK"
}
trap clean_up EXIT

# calc FORMAT EXPRESSION
calc() { awk "BEGIN { printf \"$1\", $2 }"; }
since() { calc %.2f "$EPOCHREALTIME - $1"; }
middle() { printf '%s\n' "$@" | sort -g | awk '{ all[NR] = $0 } END { print all[int((NR + 1) / 2)] }'; }

# quietly COMMAND...: shows what it said only if it fails.
quietly() { "$@" &> log || { tail -n 30 log >&2 && false; }; }

# on NODE SCRIPT
on() { "$NODE_SH" exec "$1" bash -ec "$2"; }

# boot NAME NUMBER: a bare host that has finished starting.
boot() {
  "$NODE_SH" up "$1" "10.77.0.$2"
  on "$1" 'until systemctl is-active -q multi-user.target 2> /dev/null; do sleep 0.2; done'
}

# The images that a cluster needs, and one for a pod.
mkdir needed
ln -s "$IMAGES"/{pause,etcd,kube-{apiserver,controller-manager,scheduler,proxy},coredns,test}.tar needed

# A spec for the lab's shared kernel, without its nodes.
lab_spec() {
  cat <<TOML
[cluster]
name = "bench"
kubernetes = "1.34.3"
[host]
cni-bin-dir = "/usr/lib/cni"
[images]
registry = "lab.test"
etcd = "registry.k8s.io/etcd:3.5.16-0"
haproxy = "lab.test/haproxy:3.0"
pause = "registry.k8s.io/pause:3.10.1"
coredns = "registry.k8s.io/coredns/coredns:v1.8.4"
[payload]
airgap = true
binaries = { kubelet = "$BIN/kubelet", kubectl = "$BIN/kubectl" }
images = { all = "$WORK/needed/*.tar" }
[containerd.config.plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
[kube-proxy.config.conntrack]
maxPerCore = 0
TOML
}

# server NAME NUMBER
server() { printf '[nodes.%s]\nrole = "control-plane"\nschedulable = true\naddress = "10.77.0.%s"\n' "$1" "$2"; }
