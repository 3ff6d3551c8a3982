#!/bin/sh
# For CI: checks every site, and prints one review of all that differs from the base branch. It needs no secret.
# Run `sh review.sh > review.md` in a checkout of the pull request merged into its base, and post review.md also when
# it fails. BASE names that branch, which must have been fetched. Arguments go to `kubebale diff`, as `--allow NAME` does.
cd "$(dirname "$0")" || exit 1
base=$(mktemp -d) || exit 1
git worktree add --quiet --detach "$base" "${BASE:-origin/main}" || exit 1
trap 'git worktree remove --force "$base"' EXIT

# This folder need not be the repository's top, and the base branch may lack it.
old=$base/$(git rev-parse --show-prefix)
mkdir -p "$old"

status=0
kubebale check --locked sites/*/ >&2 || status=1
kubebale diff "$old" . --deny-danger --markdown "$@" || status=1
exit $status
