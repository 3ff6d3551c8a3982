#!/bin/bash
# e2e.sh [FILTER]...: runs the end-to-end tests that belong in CI.
set -euo pipefail
e2e() { cargo test --locked --test e2e -- --skip long:: --skip vm:: "$@"; }

if [ $# -gt 0 ]; then
  e2e --test-threads 2 "$@"
  exit
fi

# Tests that boot hosts take turns, so they get a lane of their own, and keep no other test waiting.
on_hosts=(baking:: deploy:: lab:: nodes:: refusals:: tutorial::)
others=()
for module in "${on_hosts[@]}"; do others+=(--skip "$module"); done

# `just e2e-long` runs these, so that CI ends in time on a slow machine too.
slow=()
all=$(e2e --list)
while read -r name; do
  grep -qF "$name" <<< "$all" || { echo "slow.txt has $name, which is no test" >&2 && exit 1; }
  slow+=(--skip "$name")
done < "$(dirname "$0")/slow.txt"

# By whole lines, so that no verdict lands behind the name of the other lane's test.
lane() { e2e --test-threads 1 "${slow[@]}" "$@" | grep --line-buffered ''; }

lane "${on_hosts[@]}" &
hosts=$!
status=0
lane "${others[@]}" || status=1
wait $hosts || status=1
exit $status
