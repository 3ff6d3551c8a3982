#!/bin/sh
# Imports each archive whose images containerd lacks, and pins them against the kubelet's garbage collection.
set -eu
PATH=$(dirname "$0"):$PATH
cd /var/lib/kubebale/images
# Each line has an archive and its images. The base and each image set have a list of their own.
lists=$(for list in list sets/*.list; do [ ! -f "$list" ] || cat "$list"; done | sort -u)
set -f
# kubebale-first-start names the images that the API server needs, and has the rest imported while that starts.
first=$(cat /run/kubebale/first-images 2> /dev/null) || true
# shellcheck disable=SC2086
[ -z "$first" ] || lists=$(echo "$lists" | grep -F "$(printf ' %s\n' $first)") || true
images() { ctr --namespace k8s.io images "$@"; }

# `check` lists only the images whose content is all there. It fails if any image is damaged, even another's.
whole=$(images check --quiet) || true
labelled=$(images list 'labels."kubebale.io/archive"')

# import ARCHIVE NAMES
import() {
  # An archive's name changes with its content, so a tag that has moved is imported again.
  file=${1##*/}
  current=$(echo "$labelled" | grep -F "kubebale.io/archive=$file" | cut -d ' ' -f 1)
  imported=no
  for name in $2; do
    if echo "$whole" | grep -qxF "$name" && echo "$current" | grep -qxF "$name"; then continue; fi
    # Without a platform, containerd 1.7 also wants the 32-bit image that an index lists.
    [ $imported = yes ] || images import --platform "linux/$(uname -m)" "$1"
    imported=yes
    images label "$name" io.cri-containerd.pinned=pinned "kubebale.io/archive=$file" kubebale.io/left=
  done
}

# Four at once: an import waits for the disk about as long as it computes. The arguments are their process ids.
wanted=
set --
while read -r archive names; do
  [ -n "$archive" ] || continue
  wanted="$wanted $names"
  [ $# -lt 4 ] || { wait "$1"; shift; }
  import "$archive" "$names" < /dev/null &
  set -- "$@" $!
done <<LISTS
$lists
LISTS
for job; do wait "$job"; done
[ -z "$first" ] || exit 0

# An image that has left the lists stays pinned until they change again, so that a workload can roll back to it.
stamp=$(echo "$lists" | cksum | tr ' ' -)
for name in $(images list --quiet 'labels."kubebale.io/archive"'); do
  case "$wanted " in
    *" $name "*) ;;
    *) images label "$name" kubebale.io/archive= "kubebale.io/left=$stamp" ;;
  esac
done
for name in $(images list --quiet "labels.\"kubebale.io/left\",labels.\"kubebale.io/left\"!=\"$stamp\""); do
  images label "$name" io.cri-containerd.pinned= kubebale.io/left=
done
