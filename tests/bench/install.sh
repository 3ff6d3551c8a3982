#!/bin/bash
# The CPU time of `cargo install` from an empty target folder, beside that of the same source with release a75d07d's
# profile, which optimised everything fully. It takes about half an hour.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"

# cpu_minutes [OPTION]...: user and system time together.
cpu_minutes() {
  rm -rf target installed
  quietly /usr/bin/time -o minutes.txt -f '(%U + %S) / 60' \
    cargo install --locked --path "$repository" --target-dir target --root installed "$@" || return
  calc %.1f "$(< minutes.txt)"
}

quietly cargo fetch --locked --manifest-path "$repository/Cargo.toml"
ours=$(cpu_minutes)
peer=$(cpu_minutes --config 'profile.release.opt-level=3' --config 'profile.release.lto="fat"')
echo "| \`cargo install\` | $ours CPU minutes | at level 3 with fat LTO $peer CPU minutes | $(calc %.2f "$ours / $peer") of the time | at most 0.5 |"
