#!/bin/bash
# `deploy` of one kubelet setting to 2,000 simulated workers, beside the time that its batches and `--parallel` impose.
set -euo pipefail
cd "$(dirname "$0")/../.."
tests=$(cargo test --locked --lib --no-run 2>&1 | sed -n 's/.*Executable .*(\(.*\))$/\1/p')
said=$(KUBEBALE_WORKERS=2000 /usr/bin/time -f 'peak KiB: %M' "$tests" --nocapture a_large_fleet 2>&1 || true)
read -r taken imposed <<< "$(sed -n 's/.*simulated seconds: //p' <<< "$said")"
peak=$(sed -n 's/^peak KiB: //p' <<< "$said")
# shellcheck disable=SC2016
awk -v taken="$taken" -v imposed="$imposed" -v peak="$peak" 'BEGIN {
  printf "| `deploy` of one kubelet setting to 2,000 simulated workers | %d simulated s, %d MiB | imposed: %d s | %.2f times as long |\n",
    taken, peak / 1024, imposed, taken / imposed }'
