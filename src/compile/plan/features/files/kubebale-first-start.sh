#!/bin/sh
# Starts a new cluster's only control-plane node: etcd and the API server first, and the other images meanwhile.
# The controller manager and the scheduler come last. No pod reaches the node without them, so none tries to pull.
# Started before the API server has made their roles, they would be refused, and wait longer after each refusal.
set -eu
PATH=$(dirname "$0"):$PATH
export KUBECONFIG=/etc/kubernetes/super-admin.conf KUBECACHEDIR=/var/cache/kubebale
MANIFESTS=/etc/kubernetes/manifests LATER='kube-controller-manager.yaml kube-scheduler.yaml'
# While this file exists, kubebale-images imports only the images that it names.
FIRST=/run/kubebale/first-images IMPORTER=kubebale-images.service

# The kubelet ignores hidden files.
hold() {
  # shellcheck source=/dev/null
  . /etc/kubebale/first-start.env
  # A data disk that is mounted late looks empty, so the kubelet's folder counts too.
  [ ! -e "$DATA/member" ] && [ ! -e /var/lib/kubelet/pods ] || return 0
  case $(systemctl is-active kubelet.service) in inactive | failed) ;; *) return 0 ;; esac
  mkdir -p "${FIRST%/*}"
  echo "$IMAGES" > $FIRST
  for name in $LATER; do
    [ ! -e "$MANIFESTS/$name" ] || mv "$MANIFESTS/$name" "$MANIFESTS/.$name"
  done
}

run() {
  [ -e $FIRST ] || return 0
  # An earlier run of the importer may have been for another base.
  if systemctl is-active --quiet $IMPORTER; then systemctl restart $IMPORTER; else systemctl start $IMPORTER; fi
  # systemd tries a kubelet again that fails, and it will need the other images then.
  systemctl start kubelet.service || true
  rm $FIRST
  systemctl restart $IMPORTER
  systemctl start --no-block kubebale-bootstrap.service
  # The API server makes the roles just before their bindings, which takes no longer than a pod needs to start.
  # Past the timeout, only speed is lost, and `kubebale status` tells what ails the API server.
  role=/apis/rbac.authorization.k8s.io/v1/clusterroles/system:kube-scheduler
  timeout 30 sh -c "until kubectl get --raw $role > /dev/null 2>&1; do sleep 0.2; done" || true
}

# A manifest that has been unpacked meanwhile is the newer one.
release() {
  rm -f $FIRST
  for name in $LATER; do
    [ ! -e "$MANIFESTS/.$name" ] || [ -e "$MANIFESTS/$name" ] || mv "$MANIFESTS/.$name" "$MANIFESTS/$name"
    rm -f "$MANIFESTS/.$name"
  done
}

case $1 in
  # A power cut may have left manifests hidden.
  hold) release && hold ;;
  run) run ;;
  release) release ;;
esac
