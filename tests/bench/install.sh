#!/bin/bash
# The CPU time of `cargo install` from an empty target folder, beside that of release a75d07d.
set -euo pipefail
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"

# install FOLDER: notes the user and system time together. The crates are downloaded before the clock starts.
install() (
  cd "$1"
  quietly cargo fetch --locked
  quietly /usr/bin/time -o minutes -f '(%U + %S) / 60' cargo install --locked --path . --root installed
)

mkdir today release
git -C "$PROJECT" archive HEAD | tar -x -C today
git -C "$PROJECT" archive a75d07d | tar -x -C release
# The linker uses one core for most of the time, so both are built at once.
install today &
install release
wait $!
today=$(calc %.1f "$(< today/minutes)") release=$(calc %.1f "$(< release/minutes)")
echo "| \`cargo install\` | $today CPU minutes | release a75d07d $release CPU minutes | $(calc %.2f "$today / $release") times as long |"
