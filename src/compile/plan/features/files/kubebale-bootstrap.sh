#!/bin/sh
# Seeds a cluster that has not had the set in /etc/kubernetes/bootstrap, and labels nodes as they register.
set -eu
PATH=$(dirname "$0"):$PATH
export LC_ALL=C KUBECONFIG=/etc/kubernetes/super-admin.conf KUBECACHEDIR=/var/cache/kubebale
REVISION=0 RELEASE=0 ONCE=kubebale.io/create-once HANDLED=/var/lib/kubebale/bootstrap-handled
# shellcheck source=/dev/null
. /etc/kubebale/bootstrap.env
SET=$(cat /etc/kubernetes/bootstrap/*.yaml | sha256sum | cut -c -16)

kube() { kubectl --request-timeout=60s "$@"; }
# A server-side apply refuses unknown fields by itself. Validating would only make the API server build its OpenAPI documents.
apply() { kube apply --server-side --validate=false --force-conflicts --field-manager=kubebale "$@"; }

# The cluster records the revision and release of its latest set, and the digests of its sets, the latest first.
read_history() {
  history=$(kube -n kube-system get configmap kubebale-bootstrap --ignore-not-found \
    -o 'jsonpath={.metadata.resourceVersion} {.data.revision} {.data.release} {.data.sets}') || return
  read -r stamp revision release sets <<TEXT
$history
TEXT
}

# It fails if the history has changed since it was read. `unlisted` has kubebale look for what its inventory lacks.
write_history() {
  printf '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kubebale-bootstrap", "namespace": "kube-system",
    "resourceVersion": "%s"}, "data": {"revision": "%s", "release": "%s", "sets": "%s", "unlisted": "yes"}}' "$stamp" "$@" | apply -f -
}

# A set is not seeded if another has come while it was failing, or if `deploy` or `apply` brings it by a plan. Nor
# is one that the cluster has had, unless it has just replaced the latest on this node.
is_due() {
  [ -n "$sets" ] || return 0
  [ "${sets%% *}" = "$latest" ] && [ "$latest" != "$SET" ] || return 1
  ! grep -qsx -e "$SET" -e any /var/lib/kubebale/bootstrap-planned || return 1
  [ "$REVISION" -ge "$revision" ] && [ "$RELEASE" -ge "$release" ] || return 1
  case " $sets " in *" $SET "*) [ "$REVISION" -gt "$revision" ] || grep -qsx "$latest" $HANDLED ;; esac
}

apply_file() {
  grep -qF $ONCE "$1" || { apply -f "$1"; return; }
  words=$(apply -l "$ONCE!=true" -f "$1" 2>&1) || [ "$words" = "error: no objects passed to apply" ] || { echo "$words" && return 1; }
  # An object that exists can be refused in several ways, so what counts is that all are there.
  kube create --field-manager=kubebale -l $ONCE=true -f "$1" || kube get -f "$1" > /dev/null 2>&1
}

# One failure does not stop the rest: a later file may hold what an earlier one needs. `kubebale status` shows it.
seed() {
  [ -z "$sets" ] || write_history "$revision" "$release" "$sets" || true
  failed=0
  for file in /etc/kubernetes/bootstrap/*.yaml; do
    case $applied in *"<$file>"*) continue ;; esac
    if said=$(apply_file "$file" 2>&1); then applied="$applied<$file>" && continue; fi
    printf 'Cannot apply %s: %s\n' "$file" "$(printf %s "$said" | grep -v 'serverside-applied$' | tr '\n' ' ')"
    failed=1
  done
  [ $failed = 0 ] && read_history && is_due && write_history "$REVISION" "$RELEASE" "$(echo "$SET $sets" | cut -d ' ' -f -100)"
}

# Only Nodes that exist are labelled: one that an apply creates would lose its kubelet's own taints and labels.
label_nodes() {
  registered=$(kube get nodes -o name) || return 0
  unlabelled=$(for name in $unlabelled; do
    echo "$registered" | grep -qxF "node/$name" &&
      apply --field-manager=kubebale-labels -f "/etc/kubebale/node-labels/$name.yaml" >&2 || echo "$name"
  done)
}

until kube get --raw /readyz > /dev/null 2>&1 && read_history; do sleep 0.5; done
unlabelled=$(for file in /etc/kubebale/node-labels/*.yaml; do basename "$file" .yaml; done)
latest=${sets%% *} applied='' is_handled=no pause=1
while :; do
  if [ $is_handled = no ] && read_history && { ! is_due || seed; }; then echo "$SET" > $HANDLED && is_handled=yes; fi
  label_nodes
  [ $is_handled = no ] || [ -n "$unlabelled" ] || exit 0
  sleep $pause
  [ $pause -ge 30 ] || pause=$((pause + 1))
done
