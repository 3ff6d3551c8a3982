#!/bin/sh
# Applies /etc/kubernetes/bootstrap once the API server is ready, and labels nodes as they register.
set -eu
PATH=$(dirname "$0"):$PATH
export LC_ALL=C KUBECONFIG=/etc/kubernetes/super-admin.conf KUBECACHEDIR=/var/cache/kubebale
REVISION=0 RELEASE=0 TOKENS=''
# shellcheck source=/dev/null
. /etc/kubebale/bootstrap.env
HANDLED=/var/lib/kubebale/bootstrap-handled
SET=$(cat /etc/kubernetes/bootstrap/*.yaml | sha256sum | cut -c -16)

kube() { kubectl --request-timeout=60s "$@"; }
apply() { kube apply --server-side --force-conflicts "$@"; }

# The cluster records the revision and release of the last set applied, and the digests of the latest sets.
read_record() {
  record=$(kube -n kube-system get configmap kubebale-bootstrap --ignore-not-found \
    -o 'jsonpath={.data.revision} {.data.release} {.data.sets}') || return
  read -r revision release sets <<TEXT
$record
TEXT
}

is_older() {
  [ "$REVISION" -ge "${revision:-0}" ] && [ "$RELEASE" -ge "${release:-0}" ] || return 0
  [ "$REVISION" -eq "${revision:-0}" ] || return 1
  # The spec can change without the lock. A set that another has followed is older, unless it has
  # just replaced a different one on this node: then someone went back to it on purpose.
  case " ${sets#* } " in
    *" $SET "*) [ "${sets%% *}" != "$SET" ] && { [ ! -e $HANDLED ] || [ "$(cat $HANDLED)" = "$SET" ]; } ;;
    *) return 1 ;;
  esac
}

write_record() {
  [ "${sets%% *}" = "$SET" ] || sets=$(echo "$SET $sets" | cut -d ' ' -f -100)
  apply --field-manager=kubebale -f - <<TEXT
apiVersion: v1
kind: ConfigMap
metadata: {name: kubebale-bootstrap, namespace: kube-system}
data: {revision: "$REVISION", release: "$RELEASE", sets: "$sets"}
TEXT
}

# One failure does not stop the rest: a later file may hold what an earlier one needs.
apply_set() {
  failed=0
  for file in /etc/kubernetes/bootstrap/*.yaml; do
    # `kubebale status` shows this line.
    if ! { said=$(apply --field-manager=kubebale -f "$file" 2>&1 >&3); } 3>&1; then
      printf 'Cannot apply %s: %s\n' "$file" "$(printf %s "$said" | tr '\n' ' ')"
      failed=1
    elif [ -n "$said" ]; then
      printf '%s\n' "$said"
    fi
  done
  present=$(kube -n kube-system get secrets -l kubebale.io/pool -o name) || return
  for token in $present; do
    case " $TOKENS " in
      *" ${token##*-} "*) ;;
      *) kube -n kube-system delete "$token" || failed=1 ;;
    esac
  done
  [ $failed = 0 ]
}

# Only Nodes that exist: one that an apply creates would lose its kubelet's own taints and labels.
label_nodes() {
  registered=$(kube get nodes -o name) || return
  waiting=
  for name in $unlabelled; do
    if ! echo "$registered" | grep -qxF "node/$name" ||
      ! apply --field-manager=kubebale-labels -f "/etc/kubebale/node-labels/$name.yaml"; then
      waiting="$waiting $name"
    fi
  done
  unlabelled=$waiting
}

until kube get --raw /readyz > /dev/null 2>&1 && read_record; do sleep 2; done
unlabelled=$(for file in /etc/kubebale/node-labels/*.yaml; do basename "$file" .yaml; done)
applied=no
pause=1
while :; do
  if [ $applied = no ] && read_record; then
    if is_older; then
      echo "The cluster has a newer set of manifests than this node, which applies nothing."
      echo "$SET" > $HANDLED
      exit 0
    elif apply_set && write_record; then
      echo "$SET" > $HANDLED
      applied=yes
    fi
  fi
  label_nodes || true
  [ $applied = no ] || [ -n "$unlabelled" ] || exit 0
  sleep $pause
  [ $pause -ge 30 ] || pause=$((pause + 1))
done
