#!/bin/bash
# e2e.sh [FILTER]...: runs the end-to-end tests that belong in CI.
# e2e.sh --long [FILTER]: runs the slow ones, which are in modules named `long`. FILTER is what follows `long::`.
set -euo pipefail
e2e() { cargo test --locked --test e2e -- "$@"; }

# By whole lines, so that no verdict lands behind the name of the other lane's test.
lane() { e2e --test-threads 1 "${options[@]}" "$@" 2>&1 | grep --line-buffered ''; }

# Runs the tests that match a filter beside the rest of those that match $1.
# Tests that boot hosts take turns, so they get a lane of their own, and keep no other test waiting.
two_lanes() {
  local rest=("$1") filter first status=0
  shift
  for filter in "$@"; do rest+=(--skip "$filter"); done
  lane "$@" &
  first=$!
  lane "${rest[@]}" || status=1
  wait $first || status=1
  return $status
}

if [ "${1:-}" = --long ]; then
  # These print the figures of the docs. The virtual machine has a recipe of its own, which installs QEMU.
  options=(--nocapture --skip long::vm::)
  without_hosts=({catalog_objects,differential,features,interruptions,push,trial}::long:: shipping::long::a_small_change)
  if [ $# -gt 1 ]; then lane "long::$2" "${@:3}"; else two_lanes long:: "${without_hosts[@]}"; fi
else
  options=(--skip long::)
  on_hosts=(appliances:: baking:: deploy:: lab:: nodes:: refusals:: tutorial:: unkind::)
  if [ $# -gt 0 ]; then
    e2e --test-threads 2 "${options[@]}" "$@"
  else
    cargo test --locked --lib -- --ignored git_
    two_lanes :: "${on_hosts[@]}"
  fi
fi
