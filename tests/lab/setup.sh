#!/bin/bash
# Installs the real programs that the end-to-end tests run. Needs root, Debian on amd64 and micromamba.
# This is the only script of the lab that uses the network. A second run skips what is done.
set -euo pipefail
LAB=${LAB:-/var/tmp/kubebale-lab}
RELEASES=(1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3)
mkdir -p "$LAB/k8s"

host=(
  debootstrap debian-archive-keyring gcc libc6-dev iproute2 procps util-linux
  busybox curl hyperfine openssh-client openssl pigz python3 qemu-user shellcheck strace systemd time
  python3-{configobj,jinja2,jsonpatch,jsonschema,netifaces,oauthlib,requests,serial,yaml} # for cloud-init
)
if ! dpkg -s "${host[@]}" &> /dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-upgrade "${host[@]}" > /dev/null
fi

# unpacked FOLDER PACKAGE...: for packages that would add services and initramfs hooks to the host if they were installed.
unpacked() (
  [ ! -e "$1/done" ] || exit 0
  rm -rf "$1"
  mkdir "$1"
  cd "$1"
  apt-get update -qq
  apt-get download -qq "${@:2}"
  for package in ./*.deb; do dpkg -x "$package" .; done
  touch ./done
)
unpacked "$LAB/user-data" cloud-init ignition
unpacked "$LAB/registry" docker-registry
# After bookworm, promtool is a package of its own.
unpacked "$LAB/promtool" "$(if apt-cache show promtool &> /dev/null; then echo promtool; else echo prometheus; fi)"

# conda FOLDER PACKAGE...
conda() {
  [ "$(cat "$1/done" 2> /dev/null)" != "${*:2}" ] || return 0
  rm -rf "$1"
  micromamba create -qy -p "$1" -c conda-forge "${@:2}"
  echo "${*:2}" > "$1/done"
}

# debian FOLDER PACKAGE...: a trixie root filesystem. Bookworm's etcd is too old.
debian() {
  [ "$(cat "$1.done" 2> /dev/null)" != "${*:2}" ] || return 0
  rm -rf --one-file-system "$1" "$1.done" "$LAB/images" "$LAB/runtime"
  # In a mount namespace, so that an interrupted run leaves no /proc mounted in the tree.
  unshare --mount debootstrap --variant=minbase --include="$(IFS=,; echo "${*:2}")" trixie "$1" > "$1.log"
  rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/*
  echo "${*:2}" > "$1.done"
}

# testing FOLDER PACKAGE: the programs of a package of Debian's testing suite, in FOLDER/usr/local/bin.
testing() (
  [ ! -e "$1.done" ] || exit 0
  rm -rf "$1" "$1.apt"
  mkdir -p "$1/usr/local" "$1.apt/lists/partial"
  cd "$1.apt"
  read -r _ archive _ < "$LAB/rootfs/etc/apt/sources.list"
  echo "deb [signed-by=$LAB/rootfs/usr/share/keyrings/debian-archive-keyring.gpg] $archive forky main" > sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
    -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download "$2/forky"
  dpkg -x ./*.deb .
  mv usr/bin "$1/usr/local"
  rm -rf "$PWD"
  touch "$1.done"
)

# The disk that all nodes share. It holds nothing of Kubernetes; the last line only supplies images.
debian "$LAB/rootfs" systemd systemd-sysv dbus iproute2 procps openssh-server sudo \
  containerd runc containernetworking-plugins iptables nftables conntrack \
  etcd-server etcd-client haproxy keepalived busybox-static curl &
rootfs=$!
for release in "${RELEASES[@]}"; do
  conda "$LAB/k8s/${release%.*}" kubernetes-{server,node,client}="$release"
done
conda "$LAB/tools" cargo-deny just packer talosctl crane coredns
conda "$LAB/helm" kubernetes-helm
conda "$LAB/shipping" age 'cosign>=3' oras syft cyclonedx-python-lib
wait $rootfs
install -D -t "$LAB/etcd" "$LAB"/rootfs/usr/bin/{etcd,etcdctl}
testing "$LAB/containerd-2" containerd
for bin in "$LAB"/k8s/1.3{3,4}/bin ${LAB_PROGRAMS:+"$LAB_PROGRAMS"/*/bin}; do "$(dirname "$0")/images.sh" "$bin"; done
"$(dirname "$0")/runtime.sh" "$LAB/rootfs" "$LAB/runtime"
