#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest, for example -m "not real_weights" to download no model.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

environment "$root/.venv-test" --editable "$root[test]"
cd "$root"
"$root/.venv-test/bin/pytest" --numprocesses=2 --dist=loadfile "$@"
