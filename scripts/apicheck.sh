#!/usr/bin/env bash
# Usage: apicheck.sh APIDIFF COMMIT
# Fails if the working tree breaks the documented API of COMMIT, unless the changelog says so.
set -euo pipefail

apidiff=$1
module=$(go list -m)
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT

"$(dirname "$0")/extract-commit.sh" "$2" "$old"
(cd "$old" && "$apidiff" -m -w api "$module")
# apidiff exits with 0 whatever it finds, and names each internal package that it skips.
"$apidiff" -m -incompatible "$old/api" "$module" 2> >(sed '/^Ignoring internal package/d' >&2) |
	go run ./internal/testing/release/apicheck "$old" .
echo "The documented API is compatible with $2, apart from what CHANGELOG.md lists."
