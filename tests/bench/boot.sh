#!/bin/bash
# From a bare host or a baked image to a first pod, by each of kubebale's ways in and by kubeadm.
# ROUNDS sets the number of boots for each way. With TIMELINE=FOLDER, each host's journal and pod logs are saved there.
# WAYS names some of the ways below, to print only their times.
set -euo pipefail
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"
ROUNDS=${ROUNDS:-5}
AT_HAND=/var/lib/at-hand

mkdir few all baked
{ lab_spec; server cp-1 11; } > few/cluster.toml
sed "s,$WORK/needed,$IMAGES," few/cluster.toml > all/cluster.toml
{ sed 's/^address = .*/address = "auto"/; /^name = /a release = "1"' all/cluster.toml; echo '[appliance]'; } > baked/cluster.toml
quietly kubebale build --init few
quietly kubebale build --init all
quietly kubebale build --public baked --out public

cat > pod.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: first}
spec:
  containers:
    - name: first
      image: lab.test/test:1
      command: [sh, -c, "until curl -fsk --max-time 0.3 https://10.96.0.1/readyz; do sleep 0.1; done; echo > /out/reached; sleep 999"]
      volumeMounts: [{name: out, mountPath: /out}]
  volumes: [{name: out, hostPath: {path: /var/lib/at-hand}}]
YAML
LISTENING='until : 2> /dev/null < /dev/tcp/127.0.0.1/6443; do sleep 0.1; done'
REACHES_SERVICE="$LISTENING
  until kubectl create --validate=false -f pod.yaml; do sleep 0.5; done
  until [ -e reached ]; do sleep 0.05; done"
TAKES_EXEC="$LISTENING
  until kubectl run first --image lab.test/test:1 --command -- sleep 999; do sleep 0.5; done
  kubectl wait --for condition=Ready --timeout 4m pod/first
  until kubectl exec first -- echo; do sleep 0.2; done"

BY_APPLY='./kubebale apply --unsigned --take-over ./*-base-*.tar.gz ./*-node-*.tar.gz'
# shellcheck disable=SC2016
BY_TAR='
  for archive in *-base-*.tar.gz *-node-*.tar.gz; do tar -xzf "$archive" -C /; done
  systemctl daemon-reload; systemctl restart containerd kubebale.target'

cat > kubeadm.yaml <<'YAML'
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.77.0.11}
nodeRegistration: {name: cp-1, taints: [], ignorePreflightErrors: [all]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
imageRepository: lab.test
dns: {imageRepository: lab.test/coredns, imageTag: v1.8.4}
etcd: {local: {imageTag: 3.5.16-0}}
networking: {podSubnet: 10.244.0.0/16}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
YAML
# What kubeadm's packages would bring.
cat > kubelet.service <<'UNIT'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=10
UNIT
# A baked image runs this at its first boot.
cat > kubeadm-init.service <<'UNIT'
[Unit]
After=containerd.service
[Service]
Type=exec
ExecStart=/usr/local/bin/kubeadm init --config /etc/kubeadm.yaml
[Install]
WantedBy=multi-user.target
UNIT
# Both get the same runtime and the same bridge.
tar -xzf few/result/*-base-*.tar.gz --transform 's,.*/,,' etc/containerd/config.toml
quietly kubebale render few --node cp-1 --out tree
cp tree/etc/cni/net.d/*.conflist bridge.conflist
KUBEADM_FILES=("$BIN"/kube{adm,let,ctl} kubeadm.yaml kube{let,adm-init}.service config.toml bridge.conflist)
# shellcheck disable=SC2016
PREPARE_KUBEADM='
  install kubeadm kubelet kubectl /usr/local/bin
  install -D -t /etc/containerd config.toml
  install -D -t /etc/cni/net.d bridge.conflist
  cp kubelet.service /etc/systemd/system
  systemctl daemon-reload; systemctl restart containerd
  for image in *.tar; do ctr --namespace k8s.io images import "$image"; done'
BY_KUBEADM="$PREPARE_KUBEADM; kubeadm init --config kubeadm.yaml"

# bare_host FILE...
bare_host() {
  boot cp-1 11
  mkdir "$LAB/nodes/$NET/cp-1$AT_HAND"
  cp -L pod.yaml "$@" "$LAB/nodes/$NET/cp-1$AT_HAND"
}

# timed WAY SCRIPT: adds the seconds that the script takes to the file WAY.times. A stopped host is booted first.
timed() {
  sync
  local start=$EPOCHREALTIME
  [ -e "$LAB/nodes/$NET/cp-1/pid" ] || "$NODE_SH" start cp-1
  quietly timeout 300 "$NODE_SH" exec cp-1 bash -ec "cd $AT_HAND; $2"
  since "$start" | xargs >> "$1.times"
  if [ "${TIMELINE:-}" ]; then
    printf 'from %s to %s\n' "$start" "$EPOCHREALTIME" > "$TIMELINE/$1-$round.log"
    on cp-1 'journalctl -o short-unix; tail -n +1 /var/log/pods/*/*/*.log' >> "$TIMELINE/$1-$round.log"
  fi
  "$NODE_SH" down cp-1
}

ssh-keygen -q -t ed25519 -N '' -f key

# time_way WAY
time_way() {
  case $1 in
    apply-few) bare_host "$KUBEBALE" few/result/*-{base,node}-*.tar.gz; timed "$1" "$BY_APPLY; $REACHES_SERVICE" ;;
    kubeadm-few) bare_host "${KUBEADM_FILES[@]}" needed/*.tar; timed "$1" "$BY_KUBEADM; $REACHES_SERVICE" ;;
    apply-all) bare_host "$KUBEBALE" all/result/*-{base,node}-*.tar.gz; timed "$1" "$BY_APPLY; $TAKES_EXEC" ;;
    tar-all) bare_host all/result/*-{base,node}-*.tar.gz; timed "$1" "$BY_TAR; $TAKES_EXEC" ;;
    kubeadm-all) bare_host "${KUBEADM_FILES[@]}" "$IMAGES"/*.tar; timed "$1" "$BY_KUBEADM; $TAKES_EXEC" ;;
    clone)
      bare_host key.pub
      on cp-1 "install -D $AT_HAND/key.pub ~/.ssh/authorized_keys; systemctl start ssh"
      HOME=$WORK CHECKPOINT_DISABLE=1 quietly nsenter --net="/run/netns/$NET" \
        packer build -var host=10.77.0.11 -var key=key "$PROJECT/bundles/packer/image.pkr.hcl"
      "$NODE_SH" stop cp-1
      timed "$1" "$TAKES_EXEC"
      ;;
    kubeadm-clone)
      bare_host "${KUBEADM_FILES[@]}" "$IMAGES"/*.tar
      quietly on cp-1 "cd $AT_HAND; $PREPARE_KUBEADM
        cp kubeadm.yaml /etc; cp kubeadm-init.service /etc/systemd/system; systemctl enable kubeadm-init"
      "$NODE_SH" stop cp-1
      timed "$1" "$TAKES_EXEC"
      ;;
  esac
}

# row TITLE WAY PEER: the medians, and the ratio of each round.
row() {
  local own peer
  own=$(middle "$(< "$2.times")") peer=$(middle "$(< "$3.times")")
  echo "| $1 | $(calc %.1f "$own") s | kubeadm $(calc %.1f "$peer") s | $(calc %.2f "$own / $peer") of the time" \
    "($(paste "$2.times" "$3.times" | awk '{ printf "%.2f\n", $1 / $2 }' | sort -g | paste -s -d ' ' | sed 's/ /, /g')) |"
}

for ((round = 1; round <= ROUNDS; round++)); do
  for way in ${WAYS:-apply-few kubeadm-few apply-all tar-all kubeadm-all clone kubeadm-clone}; do time_way "$way"; done
done
[ -z "${WAYS:-}" ] || { grep '' ./*.times; exit; }
row "A bare host to a pod that reaches a Service, by \`apply\`" apply-few kubeadm-few
row "A bare host with all ten images to \`kubectl exec\`, by \`apply\`" apply-all kubeadm-all
row "The same by \`tar\`" tar-all kubeadm-all
row "A baked clone's first boot to \`kubectl exec\`" clone kubeadm-clone
