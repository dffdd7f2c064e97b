#!/usr/bin/env bash
# Runs the quick tests, which download no model. Arguments go to pytest: -m slow runs the others, and -m "" all.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

environment "$root/.venv-test" --editable "$root[test]"
cd "$root"
"$root/.venv-test/bin/pytest" --numprocesses=2 --dist=loadfile --no-loadscope-reorder -m "not slow" "$@"
