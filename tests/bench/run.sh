#!/bin/bash
# run.sh KUBEBALE [PART]...: times it beside its peers, and prints the table of docs/speed.md.
set -euo pipefail
parts=("${@:2}")
[ $# -gt 1 ] || parts=(boot rollout fleet build sites install)
echo '| Work | kubebale | Peer | Result |'
echo '| --- | --- | --- | --- |'
for part in "${parts[@]}"; do "$(dirname "$0")/$part.sh" "$1"; done
