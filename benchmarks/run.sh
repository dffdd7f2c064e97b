#!/usr/bin/env bash
# Trains the benchmark's model once, then times anon_jax beside its peers. Run nothing else meanwhile.
# DATA_DIR names a folder of public data sets. Arguments go to `python -m benchmarks`.
set -euo pipefail
source "$(dirname "$0")/../launch/environment.sh"
cd "$root"

environment "$root/.venv-test" --editable "$root[test]"
PATH=$root/.venv-test/bin:$PATH
anon-jax train --config=benchmarks/editor.py --workdir=runs/editor --config.data_dir="${DATA_DIR:-}" >&2
python -m benchmarks --model=runs/editor/export --data_dir="${DATA_DIR:-}" "$@"
