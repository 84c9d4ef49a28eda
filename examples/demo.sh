#!/bin/sh
# `make demo`: hi repairs a scratch copy of examples/stats with a model that it runs itself.
set -eu

show() {
    printf '\n$ %s\n' "$1"
    sh -c "$1" </dev/null
}

original=$(cd "$(dirname "$0")/stats" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
# The demo's session and checkpoint go with it.
export XDG_DATA_HOME="$scratch/data"
mkdir "$scratch/stats"
cp "$original"/*.py "$scratch/stats"
cd "$scratch/stats"
git init --quiet
git add .

if show 'pytest -q --tb=short'; then
    echo "demo: the example's tests pass already, so there is nothing to show" >&2
    exit 1
fi
show 'hi --provider local -m HuggingFaceTB/SmolLM2-1.7B-Instruct --auto-verify "fix the failing tests"'
show 'git --no-pager diff'
show 'pytest -q --tb=short'
