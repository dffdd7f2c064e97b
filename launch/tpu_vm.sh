#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/tpu_vm.sh [--dry-run] --zone=ZONE --accelerator-type=TYPE [options] --
         train|sweep --config=C --workdir=gs://BUCKET/DIR [flags]

Plans the job, queues for a TPU, runs the checkout's tracked files on all its workers, and resumes on a new TPU
after a preemption. The TPU is deleted when this script ends, also by Ctrl-C, so keep the script running.

  --dry-run                 print the commands of a run that is not preempted, and run none
  --zone=ZONE
  --accelerator-type=TYPE   for example v6e-16
  --spot                    use spot capacity
  --project=PROJECT         (default: gcloud's)
  --runtime-version=IMAGE   (default: the one for a v4, v5litepod, v5p or v6e type)
  --name=PREFIX             the start of the TPU's name (default: anon-jax)
  --restarts=N              how often a lost TPU is replaced (default: 10)
  --slice=SLICE             the devices that `anon-jax plan` assumes (default: the accelerator type)
  --despite-plan            launch even if the plan does not fit

Other options go to `gcloud alpha compute tpus queued-resources create`, for example --service-account=A.
END
}

options='zone accelerator_type project runtime_version name restarts'
zone='' accelerator_type='' project='' runtime_version='' name=anon-jax restarts=10
parse "$@"
require zone accelerator_type
require_number restarts
[[ $name =~ ^[a-z][a-z0-9-]{0,29}$ ]] || fail "--name takes at most 30 of a-z, 0-9 and -"
case $accelerator_type in
  v4-*) : "${runtime_version:=tpu-ubuntu2204-base}" ;;
  v5litepod-*) : "${runtime_version:=v2-alpha-tpuv5-lite}" ;;
  v5p-*) : "${runtime_version:=v2-alpha-tpuv5}" ;;
  v6e-*) : "${runtime_version:=v2-alpha-tpuv6e}" ;;
esac
require runtime_version
require_portable_job
require_tool gcloud

# A worker's memory.
case $accelerator_type in
  v5litepod-1) host_gb=48 ;;
  v6e-1) host_gb=176 ;;
  v5litepod-*) host_gb=192 ;;
  v4-*) host_gb=400 ;;
  v5p-*) host_gb=448 ;;
  v6e-*) host_gb=720 ;;
  *) host_gb=0 ;;
esac
# Its disk of 100 GiB cannot grow, so models that overflow it are kept in up to half of that memory.
disk_gb=60
room_gb=$((host_gb / 2 > disk_gb ? host_gb / 2 : disk_gb))

: "${slice:=$accelerator_type}"
install_here gcs
plan "$root" --host_gb="$host_gb"
require_room "$room_gb" "a worker" "choose smaller models, or a type with more memory"
require_token "${HF_TOKEN:-}" "set HF_TOKEN"

# The images have Python 3.10, so uv fetches a newer one. /dev/shm would not do: systemd empties it at logout.
install="$unpack_line && python3 -m pip install --quiet --upgrade --target=../tools -c constraints.txt uv &&
../tools/bin/uv venv --quiet --allow-existing --python=3.12 ../venv &&
../tools/bin/uv pip install --quiet --python=../venv -c constraints.txt \".[tpu,gcs\$extras]\" &&
if [ \$download_gb -gt $disk_gb ] && ! mountpoint -q ~/.cache/huggingface; then
  mkdir -p ~/.cache/huggingface && sudo mount -t tmpfs -o size=75% tmpfs ~/.cache/huggingface
fi"

# The first connection starts the job, detached and holding a lock. Each follows the log until the lock is free,
# and then prints the job's status, which gcloud's own would not tell apart from a failure to connect.
attach="if mkdir started 2>/dev/null; then
  touch log
  (flock 9 && cd checkout || exit
  setsid sh -c '\"\$@\"; echo \$? >../status' sh \\
    $(portable_job ${HF_TOKEN:+HF_TOKEN_PATH=../hf_token} ../venv/bin/anon-jax) \\
    </dev/null >../log 2>&1 &) 9>lock
fi
flock lock true &
tail --lines=100 --follow --sleep-interval=0.1 --pid=\$! log >&2
echo status=\$(cat status || echo lost)"

where=(--zone="$zone" ${project:+"--project=$project"} --quiet)
queued=(gcloud compute tpus queued-resources)
tpu='' reply='' delete_tries=20

# `ask ANSWER COMMAND...` puts a command's output in `reply`. A dry run assumes ANSWER.
ask() {
  reply=$1 && shift
  if [[ $dry_run ]]; then run "$@"; else reply=$(run "$@"); fi
}

# The same, with errors too.
ask_all() {
  reply=$1 && shift
  if [[ $dry_run ]]; then run "$@"; else reply=$(run "$@" 2>&1); fi
}

# Waits for the TPU to be active, and returns 1 if it was taken away. An API out of reach is waited for too,
# and a lapsed login for half an hour.
active() {
  local shown='' refusals=0
  while :; do
    if ask_all ACTIVE "${queued[@]}" describe "$tpu" "${where[@]}" --format='value(state.state)'; then
      refusals=0
      case $reply in
        *ACTIVE*) return 0 ;;
        *SUSPEND* | *FAILED*) return 1 ;;
        *DELETING*) fail "something else is deleting $tpu" ;;
      esac
    elif [[ $reply == *NOT_FOUND* ]]; then
      fail "something else has deleted $tpu"
    elif [[ $reply =~ auth\ login|UNAUTHENTICATED|PERMISSION_DENIED ]]; then
      ((refusals++)) || say "gcloud is refused; run 'gcloud auth login' in another terminal within half an hour"
      ((refusals <= 60)) || fail "gcloud is still refused; after 'gcloud auth login', the same line resumes"
    fi
    [[ $reply == "$shown" ]] || say "$tpu: $reply"
    shown=$reply
    sleep 30
  done
}

# Repeats an ssh or scp command until it succeeds. Returns 1 if the TPU is lost, or 2 after five quick failures.
on_workers() {
  local failures=0 began
  while began=$SECONDS && ! ask status=0 gcloud compute tpus tpu-vm "$@" "${where[@]}" --worker=all; do
    sleep 30
    active || return 1
    ((SECONDS - began < 1800)) || failures=0
    ((++failures < 5)) || return 2
    say "trying again"
  done
}

remote() { on_workers ssh "$tpu" --ssh-flag=-oServerAliveInterval=30 --command="$1"; }
set_up() { on_workers scp "${shipped[@]}" "$tpu:" && remote "$install"; }

# A TPU cannot be deleted while it is being provisioned, so this keeps trying.
delete() {
  local line=("${queued[@]}" delete "$tpu" "${where[@]}" --force) try
  [[ $dry_run ]] || say "deleting $tpu"
  for ((try = 1; ; try++)); do
    if ask_all '' "${line[@]}" || [[ $reply == *NOT_FOUND* ]]; then break; fi
    say "$reply"
    if ((try >= delete_tries)); then
      say "error: $tpu may still be costing money. Run: $(quote "${line[@]}")"
      tpu='' && return 1
    fi
    sleep 30
  done
  tpu=''
}

# shellcheck disable=SC2329
finish() {
  local status=$?
  set +e
  trap '' INT TERM HUP PIPE
  [[ ! $tpu ]] || delete || ((status)) || status=1
  run rm -r "$stage"
  exit "$status"
}

# Runs the job on a new TPU and exits with its status. Returns only if another TPU should take over.
attempt() {
  # The name is this launch's alone, so it is safe to delete even if the request's outcome is unknown.
  tpu=$id-$1
  # Only with autocheckpoint, which is in alpha, does SIGTERM come before maintenance.
  if ! run gcloud alpha compute tpus queued-resources create "$tpu" "${where[@]}" --node-id="$tpu" \
    --accelerator-type="$accelerator_type" --runtime-version="$runtime_version" --autocheckpoint-enabled \
    ${extra[@]+"${extra[@]}"}; then
    delete_tries=1
    exit 1
  fi
  shell '# Repeat the next command until it prints ACTIVE.'
  if ! active; then
    [[ $reply != *FAILED* ]] || fail "the request for $tpu failed; check the quota and the type for this zone"
    return 0
  fi
  set_up || {
    (($? == 1)) || fail "could not install on $tpu"
    return 0
  }
  remote "$attach" || return 0
  [[ $reply != *status=143* && $reply != *status=lost* ]] || return 0
  if [[ $reply =~ status=([1-9][0-9]*) ]]; then
    local status=${BASH_REMATCH[1]}
    active || return 0
    exit "$status"
  fi
  [[ $reply == *status=0* ]] || fail "the workers reported no status"
  exit 0
}

pack
shipped=("$stage/source.tgz" "$stage/needs" ${HF_TOKEN:+"$stage/hf_token"})
trap finish EXIT
trap 'exit 130' INT
[[ ! ${HF_TOKEN:-} ]] || save_token "$stage/hf_token"
for ((restart = 0; restart <= restarts; restart++)); do
  attempt "$restart"
  say "$tpu was preempted or lost"
  delete
done
say "error: gave up after $restarts restarts; the same line resumes"
exit 143
