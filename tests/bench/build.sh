#!/bin/bash
# Building, packing and testing.
set -euo pipefail
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"
export KUBEBALE_CACHE=$WORK/cache

# median RUNS PREPARE COMMAND: in seconds.
median() {
  hyperfine --style none --shell bash --runs "$1" --prepare "$2" --export-csv time.csv --command-name it "$3" > /dev/null 2>&1
  tail -n 1 time.csv | cut -d , -f 4
}
# spec FOLDER WORKERS
spec() {
  mkdir "$1"
  {
    printf '[cluster]\nname = "bench"\nkubernetes = "1.34.3"\n[network]\ncni = "none"\npods = "10.128.0.0/10"\n'
    printf '[nodes.cp-1]\nrole = "control-plane"\nschedulable = true\naddress = "10.0.0.11"\n'
    for ((n = 0; n < $2; n++)); do printf '[nodes.w-%d]\nrole = "worker"\naddress = "10.1.%d.%d"\n' $n $((n / 250)) $((n % 250 + 1)); done
  } > "$1/cluster.toml"
}
fresh() { median "$1" "rm -rf $2/result $2/cluster.lock $2/cluster.secret $2/.gitignore" "kubebale build --init $2"; }
peak() { /usr/bin/time -f %M kubebale build --public "$1" 2>&1 > /dev/null | tail -n 1; }

cat > kubeadm.yaml <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.0.11}
nodeRegistration: {name: cp-1, criSocket: "unix:///none"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
YAML
# kubeadm writes to /etc/kubernetes and /var/lib/etcd, so it runs where those are this folder's.
mkdir etc lib etc-work
export -f median
# shellcheck disable=SC2016
kubeadm=$(unshare --mount --net bash -ec '
  mount -t overlay overlay -o lowerdir=/etc,upperdir=etc,workdir=etc-work /etc
  mount --bind lib /var/lib
  ip link set lo up; ip address add 10.0.0.11/24 dev lo; ip route add default dev lo
  median 20 "rm -rf /etc/kubernetes" \
    "for phase in certs/all kubeconfig/all etcd/local control-plane/all; do kubeadm init phase \${phase%/*} \${phase#*/} --config kubeadm.yaml || exit; done"')
# Most of talosctl's time goes into one RSA key, so it is timed with its keys at hand too.
talos_config='talosctl gen config bench https://10.0.0.11:6443 --output talos'
talos=$(median 20 'rm -rf talos' "$talos_config")
quietly talosctl gen secrets --output-file talos-secrets.yaml
talos_with_keys=$(median 20 'rm -rf talos' "$talos_config --with-secrets talos-secrets.yaml")
spec one 0 && one=$(fresh 100 one)
spec hundreds 500 && hundreds=$(fresh 5 hundreds)
spec thousands 5000 && thousands=$(fresh 3 thousands)

mkdir daemons && ln -s "$LAB"/rootfs/usr/bin/{etcd,containerd} daemons
trial=$(median 5 true "kubebale test one --programs $LAB/k8s/1.34/bin --programs daemons --set images.etcd=registry.k8s.io/etcd:3.5.16-0")

spec images 0 && echo "[payload.images]"$'\n'"all = \"$IMAGES/*.tar\"" >> images/cluster.toml
peer=$(median 2 true "tar -cf - -C $IMAGES . | pigz > peer.tar.gz && sha256sum peer.tar.gz")
first=$(median 3 'rm -rf images/result cache' 'kubebale build --public images')
again=$(median 3 true 'kubebale build --public images')
printf '[containerd.config]\noom_score = -1\n' >> images/cluster.toml
# shellcheck disable=SC2016
changed=$(median 5 'sed -i "s/^oom_score = .*/oom_score = -$((RANDOM % 900 + 2))/" images/cluster.toml' 'kubebale build --public images')
size=$(stat -c %s images/result/*-base-*)
rm -rf images/result cache && memory=$(peak images)
spec tenfold 0 && echo '[payload.binaries]' >> tenfold/cluster.toml
(echo '#!'; cat "$IMAGES"/*.tar) > tenfold/all
for copy in {1..10}; do echo "copy$copy = \"all\""; done >> tenfold/cluster.toml
tenfold=$(peak tenfold)

cat <<TABLE
| One control-plane node, from nothing | $(calc %.1f "$one * 1000") ms | kubeadm with ECDSA $(calc %.0f "$kubeadm * 1000") ms; talosctl $(calc %.0f "$talos * 1000") ms, or $(calc %.0f "$talos_with_keys * 1000") ms with its keys at hand | $(calc %.1f "$kubeadm / $one") times faster than kubeadm |
| \`test\` of that node | $(calc %.1f "$trial") s | | |
| 5,000 named workers | $(calc %.2f "$thousands") s; $(calc %.2f "$hundreds") s for 500 | | $(calc %.1f "$thousands / $kubeadm") kubeadm runs; $(calc %.1f "$thousands / $hundreds") times the time for 500 |
| $(du -sm "$IMAGES" | cut -f 1) MiB of images | $(calc %.2f "$first") s | tar, pigz, sha256sum $(calc %.2f "$peer") s | $(calc %.1f "$peer / $first") times faster; $(calc %+.1f "($size / $(stat -c %s peer.tar.gz) - 1) * 100")% in size |
| Their peak memory | $((memory / 1024)) MiB; $((tenfold / 1024)) MiB at ten times the size | | |
| The same build again | $(calc %.2f "$again") s | | $(calc %.1f "$first / $again") times faster than the first |
| Again after one changed line of the base | $(calc %.2f "$changed") s | | $(calc %.1f "$first / $changed") times faster than the first |
TABLE
