#!/bin/bash
# e2e.sh [FILTER]...: runs the end-to-end tests that belong in CI.
# e2e.sh --long [FILTER]: runs the slow ones, which are in modules named `long`. FILTER is what follows `long::`.
set -euo pipefail
profile='test'
e2e() { cargo test --locked --profile "$profile" --test e2e -- "$@"; }

# By whole lines, so that no verdict lands behind the name of the other lane's test.
lane() { e2e "${options[@]}" "$@" 2>&1 | grep --line-buffered ''; }

# two_lanes ALL THREADS FILTER...: of the tests that match ALL, those that match a FILTER start no cluster. They get a
# lane of their own, so that they keep no cluster waiting. The rest run in THREADS threads.
two_lanes() {
  local rest=("$1" --test-threads "$2") filter first status=0
  shift 2
  for filter in "$@"; do rest+=(--skip "$filter"); done
  lane --test-threads 1 "$@" &
  first=$!
  lane "${rest[@]}" || status=1
  wait $first || status=1
  return $status
}

if [ "${1:-}" = --long ]; then
  profile=long
  # These print the figures of the docs. The virtual machine has a recipe of its own, which installs QEMU.
  options=(--nocapture --skip long::vm::)
  without_cluster=({differential,interruptions,push}::long:: shipping::long::a_small_change)
  if [ $# -gt 1 ]; then
    lane --test-threads 1 "long::$2" "${@:3}"
  else
    # Each slow test waits for its turn at a cluster, so the next one can build meanwhile.
    two_lanes long:: 2 "${without_cluster[@]}"
  fi
else
  options=(--skip long::)
  without_cluster=({catalogs,compatibility,differential,fetch,git,guides,interruptions,os_images,push,release,shipping,tools}::)
  if [ $# -gt 0 ]; then
    e2e --test-threads 1 "${options[@]}" "$@"
  else
    cargo test --locked --lib -- --ignored git_
    two_lanes :: 1 "${without_cluster[@]}"
  fi
fi
