#!/usr/bin/env bash
# shellcheck disable=SC2016
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/slurm.sh [--dry-run] [options] -- train|sweep --config=C --workdir=DIR [flags]

Installs the checkout into .venv, plans the job, and submits it. It saves and requeues itself when it is preempted
or near its time limit. A sweep becomes a job array. The checkout and the workdir must be on a shared file system.

  --dry-run           print the commands, and run none
  --nodes=N           nodes for the run, or for each point of a sweep (default: 1)
  --gpus-per-node=N   (default: 1)
  --cpus-per-task=N   cores on each node (default: 8)
  --grace=SECONDS     how long before the time limit the run is told to save (default: 300)
  --restarts=N        how often the job may requeue itself (default: 20)
  --parallel=N        how many points of a sweep run at once (default: all)
  --slice=SLICE       a run's GPUs, for `anon-jax plan`, such as a100-16 or 48gb-2 (default: as many H200s)
  --despite-plan      submit even if the plan does not fit

Other options go to sbatch, for example --partition=P, --account=A, --time=4:00:00 and --mem=200G.
END
}

options='nodes gpus_per_node cpus_per_task grace restarts parallel'
nodes=1 gpus_per_node=1 cpus_per_task=8 grace=300 restarts=20 parallel=''
parse "$@"
require_number nodes gpus_per_node cpus_per_task grace restarts ${parallel:+parallel}
((nodes && gpus_per_node)) || fail "--nodes and --gpus-per-node must be 1 or more"
require_tool sbatch

# The login node cannot see the GPUs. With the largest kind, only what fits on none is refused.
: "${slice:=h200-$((nodes * gpus_per_node))}"
prepare_here
saved=${HF_TOKEN_PATH:-$hf_home/token}
[[ -s $saved ]] || saved=''
require_token "${HF_TOKEN:-$saved}" "set HF_TOKEN"
require_room_here # A node's own disk cannot be seen from here.

array='' point='' self='$SLURM_JOB_ID' one_point=''
for word in "${job[@]}"; do [[ ${word%%=*} != --point ]] || one_point=1; done
if [[ ${job[0]} == sweep && ! $one_point ]]; then
  shell "points=\$($(quote "$program" "${job[@]}" --list) | wc -l)"
  array=' --array=0-$((points - 1))'${parallel:+%$parallel}
  point=' --point=$SLURM_ARRAY_TASK_ID'
  # One task's SLURM_JOB_ID is also the array's, and would requeue every point.
  self='${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID'
fi
((nodes == 1)) || job+=(--distributed)

devices=0
for ((i = 1; i < gpus_per_node; i++)); do devices+=,$i; done
shape=(--nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --cpus-per-task="$cpus_per_task")

# JAX gives a Slurm task one GPU unless it is told otherwise. No task is killed while another still saves.
# scancel also ends the tasks with 143, so only a job that is still RUNNING requeues itself.
batch="trap : TERM
export JAX_LOCAL_DEVICE_IDS=$devices
$(quote srun "${shape[@]}" --kill-on-bad-exit=0 --wait=300 "$program" "${job[@]}")$point
status=\$? job=$self
if [ \$status = 143 ] && [ \${SLURM_RESTART_COUNT:-0} -lt $restarts ] &&
  [ \"\$(squeue --noheader --jobs=\$job --format=%T)\" = RUNNING ]; then
  scontrol requeue \$job
fi
exit \$status"

submit=(sbatch)
# Slurm stores a job's environment, so the job gets the token's path instead.
if [[ ${HF_TOKEN:-} ]]; then
  save_token "$root/.venv/hf_token"
  submit=(env -u HF_TOKEN "HF_TOKEN_PATH=$root/.venv/hf_token" sbatch)
fi
# Without the prefix B:, --signal goes to the tasks and not to the batch shell.
submit+=(--job-name=anon-jax "${shape[@]}" --gres="gpu:$gpus_per_node" --requeue --signal="TERM@$grace")
shell "$(quote "${submit[@]}")$array $(quote --open-mode=append ${extra[@]+"${extra[@]}"} --wrap="$batch")"
