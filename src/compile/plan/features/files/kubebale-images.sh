#!/bin/sh
# Imports each archive whose images containerd lacks, and pins them against the kubelet's garbage collection.
set -euf
PATH=$(dirname "$0"):$PATH
cd /var/lib/kubebale/images
images() { ctr --namespace k8s.io images "$@"; }

# `check` lists only the images whose content is all there.
whole=$(images check --quiet)
wanted=
while read -r archive names; do
  # An archive's name changes with its content, so a tag that has moved is imported again.
  current=$(images list --quiet "labels.\"kubebale.io/archive\"==\"$archive\"")
  imported=no
  for name in $names; do
    wanted="$wanted $name"
    if echo "$whole" | grep -qxF "$name" && echo "$current" | grep -qxF "$name"; then continue; fi
    [ $imported = yes ] || images import "$archive" < /dev/null
    imported=yes
    images label "$name" io.cri-containerd.pinned=pinned "kubebale.io/archive=$archive"
  done
done < /var/lib/kubebale/images/list

# What an earlier bundle brought may be collected again.
for name in $(images list --quiet 'labels."kubebale.io/archive"'); do
  case "$wanted " in
    *" $name "*) ;;
    *) images label "$name" io.cri-containerd.pinned= kubebale.io/archive= ;;
  esac
done
