#!/bin/bash
# sandbox.sh TREE ADDRESS...
# Holds new namespaces, with no route out, in which TREE's files lie at their real paths and the
# addresses are local. Writes go to memory. Prints "ready", and ends everything when its input closes.
set -euo pipefail
if [ $$ != 1 ]; then
  exec unshare --net --mount --pid --fork --kill-child --mount-proc "$BASH" "$0" "$@"
fi
tree=$1
scratch=$tree.scratch
mkdir -p "$scratch"
mount -t tmpfs scratch "$scratch"
for folder in /etc /var/lib /var/log /usr/libexec; do
  mkdir -p "$scratch"/{upper,work}"$folder"
  [ ! -d "$tree$folder" ] || cp -a "$tree$folder/." "$scratch/upper$folder/"
  mount -t overlay overlay -o "lowerdir=$folder,upperdir=$scratch/upper$folder,workdir=$scratch/work$folder" "$folder"
done
mkdir -p /var/lib/etcd
mount -t tmpfs etcd /var/lib/etcd # never the host's own data

ip link set lo up
for address in "${@:2}"; do ip address add "$address" dev lo; done
echo ready
cat > /dev/null
