#!/bin/sh
# Imports each archive whose images containerd lacks, and pins them against the kubelet's garbage collection.
set -euf
PATH=$(dirname "$0"):$PATH
cd /var/lib/kubebale/images
images() { ctr --namespace k8s.io images "$@"; }

# `check` lists only the images whose content is all there. It fails if any image is damaged, even another's.
whole=$(images check --quiet) || true

# import ARCHIVE NAMES
import() {
  # An archive's name changes with its content, so a tag that has moved is imported again.
  current=$(images list --quiet "labels.\"kubebale.io/archive\"==\"$1\"")
  imported=no
  for name in $2; do
    if echo "$whole" | grep -qxF "$name" && echo "$current" | grep -qxF "$name"; then continue; fi
    # Without a platform, containerd 1.7 also wants the 32-bit image that an index lists.
    [ $imported = yes ] || images import --platform "linux/$(uname -m)" "$1"
    imported=yes
    images label "$name" io.cri-containerd.pinned=pinned "kubebale.io/archive=$1"
  done
}

# Four at once: an import waits for the disk about as long as it computes. The arguments are their process ids.
wanted=
set --
while read -r archive names; do
  wanted="$wanted $names"
  [ $# -lt 4 ] || { wait "$1"; shift; }
  import "$archive" "$names" < /dev/null &
  set -- "$@" $!
done < /var/lib/kubebale/images/list
for job; do wait "$job"; done

# What an earlier bundle brought may be collected again.
for name in $(images list --quiet 'labels."kubebale.io/archive"'); do
  case "$wanted " in
    *" $name "*) ;;
    *) images label "$name" io.cri-containerd.pinned= kubebale.io/archive= ;;
  esac
done
