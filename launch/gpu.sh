#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/gpu.sh [--dry-run] [options] -- train|sweep --config=C --workdir=DIR [flags]

Installs the checkout into .venv, plans the job, and runs it on this machine's NVIDIA GPUs. The same line resumes.

  --dry-run        print the commands, and run none
  --gpus=0,1       the GPUs to use (default: all)
  --slice=SLICE    the devices that `anon-jax plan` assumes (default: those GPUs)
  --despite-plan   run even if the plan does not fit
END
}

options=gpus gpus=''
parse "$@"
[[ ${#extra[@]} -eq 0 ]] || fail "unknown option ${extra[0]%%=*}"
require_tool nvidia-smi

# Without a working driver, JAX would train on the CPU.
run nvidia-smi --list-gpus
[[ ! $gpus ]] || run export "CUDA_VISIBLE_DEVICES=$gpus"
prepare_here
[[ ! $slice ]] || require_room_here # With no slice, the plan has checked the disk.
line=("$program" "${job[@]}")
# With exec, a signal to this script reaches anon-jax. It is not printed, since it would end a user's shell.
if [[ $dry_run ]]; then run "${line[@]}"; else exec "${line[@]}"; fi
