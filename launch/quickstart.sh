#!/usr/bin/env bash
# Trains, evaluates and exports a small anonymizer. Running it again resumes.
# Arguments go to `anon-jax train`, for example --workdir=DIR or --config.sft.steps=200.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

environment "$root/.venv" --editable "$root"
"$root/.venv/bin/anon-jax" train --config=quickstart --workdir="$root/runs/quickstart" "$@"
