#!/bin/bash
# run.sh SECONDS [READER...]: fuzzes each reader, guided by coverage. Corpora and findings stay in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=$1
shift
work=$PWD/target/fuzz
cp Cargo.lock tests/fuzz/
# The crate has no unsafe code, so it needs no sanitizer, and so no nightly compiler.
cargo fuzz build --fuzz-dir tests/fuzz --target-dir "$work" --sanitizer none --codegen-units 16 readers
fuzzer=$(echo "$work"/*/release/readers)

readers=("$@")
[ $# -gt 0 ] || mapfile -t readers < <("$fuzzer")
failed=0
for reader in "${readers[@]}"; do
  mkdir -p "$work/corpus/$reader" "$work/tmp"
  if READER=$reader CORPUS=$work/corpus/$reader TMPDIR=$work/tmp RAYON_NUM_THREADS=1 "$fuzzer" "$work/corpus/$reader" \
    -max_total_time="$seconds" -timeout=60 -artifact_prefix="$work/$reader-" &> "$work/$reader.log"; then
    echo "$reader: $(tail -n 1 "$work/$reader.log")"
  else
    tail -n 40 "$work/$reader.log"
    failed=1
  fi
done
exit $failed
