#!/bin/bash
# images.sh BIN: makes image archives, named lab.test/..., from a folder of Kubernetes' programs.
# If that also has etcd's, they take the place of Debian's.
set -euo pipefail
LAB=${LAB:-/var/tmp/kubebale-lab}
PREFIX=lab.test
ROOTFS=$LAB/rootfs
BIN=$1
VERSION=$("$BIN/kubelet" --version | cut -d' ' -f2)
IMAGES=$LAB/images/${VERSION#v}
IMAGES=${IMAGES%.*}
STAMP=$({ cat "$0"; ls -l "$BIN"/{kubelet,etcd} 2>&1 || true; } | sha256sum)
[ "$(cat "$IMAGES/done" 2> /dev/null)" != "$STAMP" ] || exit 0
WORK=$(mktemp -d -p "$LAB")
LAYER=$WORK/layer
trap 'rm -rf "$WORK"' EXIT
rm -rf "$IMAGES"
mkdir -p "$IMAGES" "$LAYER/usr/bin"

# copy_libraries FILE...: paths inside the rootfs, which is where their symlinks resolve.
copy_libraries() {
  for file; do
    mkdir -p "$LAYER${file%/*}"
    chroot "$ROOTFS" cat "$file" > "$LAYER$file"
    chmod 755 "$LAYER$file"
  done
}

# add_debian PROGRAM...: programs of the rootfs, with what they link against.
add_debian() {
  for program; do
    cp -L "$ROOTFS$program" "$LAYER/usr/bin/"
    mapfile -t libraries < <(chroot "$ROOTFS" ldd "$program" | grep -o '/[^ ]*')
    copy_libraries "${libraries[@]}"
  done
}

# add_conda PROGRAM: conda's Go programs need the loader even when ldd says "statically linked".
add_conda() {
  cp "$1" "$LAYER/usr/bin/"
  copy_libraries /lib64/ld-linux-x86-64.so.2
}

digest() { sha256sum < "$WORK/$1" | cut -c-64; }

# pack NAME:TAG ENTRYPOINT: turn the layer into a one-layer docker archive, and start a new one.
# Its files are named by digest, as docker's are: containerd takes in only one file of a name at a time.
pack() {
  local name=${1%:*} layer config
  tar -C "$LAYER" --sort=name --mtime=@0 --numeric-owner -cf "$WORK/layer.tar" .
  layer=$(digest layer.tar)
  cat > "$WORK/config.json" <<JSON
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/usr/bin"], "Entrypoint": ["/usr/bin/$2"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}}
JSON
  config=$(digest config.json)
  cat > "$WORK/manifest.json" <<JSON
[{"Config": "$config.json", "RepoTags": ["$PREFIX/$1"], "Layers": ["$layer/layer.tar"]}]
JSON
  tar -C "$WORK" --transform "s,^config,$config," --transform "s,^layer,$layer/layer," \
    -cf "$IMAGES/${name##*/}.tar" manifest.json config.json layer.tar
  rm -rf "$LAYER"
  mkdir -p "$LAYER/usr/bin"
}

gcc -static -Os -o "$LAYER/usr/bin/pause" -xc - <<'C'
#include <signal.h>
#include <unistd.h>
static void quit(int number) { _exit(0); }
int main(void) {
  signal(SIGTERM, quit);
  signal(SIGINT, quit);
  signal(SIGCHLD, SIG_IGN);
  for (;;) pause();
}
C
pack pause:3.10.1 pause

for component in kube-apiserver kube-controller-manager kube-scheduler; do
  add_conda "$BIN/$component"
  pack "$component:$VERSION" "$component"
done

if [ -e "$BIN/etcd" ]; then
  cp "$BIN"/etcd* "$LAYER/usr/bin/"
  copy_libraries /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/libc.so.6
else
  add_debian /usr/bin/etcd{,ctl}
fi
etcd=$(chroot "$LAYER" /usr/bin/etcd --version | sed -n 's/^etcd Version: //p')
# Upstream's images of 3.5 have neither etcdutl nor a shell.
[[ $etcd != 3.5.* ]] || rm -f "$LAYER/usr/bin/etcdutl"
echo "$etcd" > "$IMAGES/etcd-version"
pack "etcd:$etcd-0" etcd

add_debian /usr/sbin/haproxy
pack haproxy:3.0 haproxy

add_debian /usr/sbin/keepalived
(cd "$ROOTFS" && cp -a --parents etc/{passwd,group} "$LAYER")
mkdir "$LAYER"/{run,tmp}
pack keepalived:2 keepalived

add_conda "$BIN/kube-proxy"
add_debian /usr/sbin/{nft,xtables-nft-multi,conntrack}
for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$LAYER/usr/bin/$name"; done
# iptables loads its extensions at run time, so ldd does not list them.
(cd "$ROOTFS" && cp -a --parents usr/lib/x86_64-linux-gnu/{xtables,libm.so.6} etc/protocols "$LAYER")
# The usual DaemonSet runs this absolute path.
mkdir -p "$LAYER/usr/local/bin"
ln -s /usr/bin/kube-proxy "$LAYER/usr/local/bin/"
pack "kube-proxy:$VERSION" kube-proxy

add_conda "$LAB/tools/bin/coredns"
copy_libraries /lib/x86_64-linux-gnu/lib{c.so.6,pthread.so.0,dl.so.2,resolv.so.2}   # built with cgo
pack "coredns/coredns:v$("$LAB/tools/bin/coredns" -version | sed -n 's/^CoreDNS-//p')" coredns

# A workload for tests: a shell and curl.
add_debian /usr/bin/curl
cp "$ROOTFS/usr/bin/busybox" "$LAYER/usr/bin/"
for name in sh sleep cat echo nslookup httpd hostname mkdir chmod head; do ln -s busybox "$LAYER/usr/bin/$name"; done
pack test:1 sh
echo "$STAMP" > "$IMAGES/done"
