#!/bin/bash
# The CPU time of `cargo install` from an empty target folder, beside that of release a75d07d.
# It takes about half an hour, so it is not among the default parts.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"

# cpu_minutes SOURCE: user and system time together. The crates are downloaded before the clock starts.
cpu_minutes() {
  rm -rf target installed
  quietly cargo fetch --locked --manifest-path "$1/Cargo.toml" || return
  quietly /usr/bin/time -o minutes.txt -f '(%U + %S) / 60' \
    cargo install --locked --path "$1" --target-dir target --root installed || return
  calc %.1f "$(< minutes.txt)"
}

mkdir release
git -C "$repository" archive a75d07d | tar -x -C release
today=$(cpu_minutes "$repository")
release=$(cpu_minutes release)
echo "| \`cargo install\` | $today CPU minutes | release a75d07d $release CPU minutes | $(calc %.2f "$today / $release") of the time | at most 0.5 |"
