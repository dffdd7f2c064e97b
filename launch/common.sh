# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Sourced by the launchers. Each defines `usage`, and lists in `options` the variables that its --options set.
# Whatever changes anything goes through `shell`, which a dry run turns into printing. Keep to Bash 3.2, for macOS.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
shopt -u patsub_replacement 2>/dev/null || true # Bash 5.2 would read \ and & in a replacement as special.
dry_run='' despite_plan='' slice='' workdir='' config='' extra=() job=() recipe=() ledgers=()
program=$root/.venv/bin/anon-jax

say() { printf '%s: %s\n' "${0##*/}" "${*//$'\n'/ }" >&2; }

fail() {
  say "error: $*"
  exit 2
}

# Prints its arguments as one command that any POSIX shell reads back unchanged.
quote() {
  local word line='' apostrophe="'\\''" plain='^[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+:,./=-]*$'
  for word; do
    [[ $word =~ $plain ]] || word=\'${word//\'/$apostrophe}\'
    line+=" $word"
  done
  printf '%s' "${line# }"
}

# `shell LINE` runs a line of shell, and `run WORD...` a single command.
shell() { if [[ $dry_run ]]; then printf '%s\n' "$1"; else eval "$1"; fi; }
run() { shell "$(quote "$@")"; }

# Sets the variables named in `options`. Other options go into `extra`, what follows -- into `job`, and those of
# its flags that `plan` takes into `recipe`.
parse() {
  local word key grid previous=''
  for word; do
    [[ -z ${HF_TOKEN:-} || $word != *"$HF_TOKEN"* ]] || fail "an argument holds HF_TOKEN, and would expose it"
  done
  while [[ $# -gt 0 && $1 != -- ]]; do
    key=${1%%=*} && key=${key#--} && key=${key//-/_}
    case $1 in
      -h | --help) usage && exit 0 ;;
      --dry-run) dry_run=1 ;;
      --despite-plan) despite_plan=1 ;;
      --dry?run*) fail "write --dry-run, with no value" ;;
      --*)
        if [[ " $options slice " != *" $key "* ]]; then
          extra+=("$1")
        elif [[ $1 == *=?* ]]; then
          printf -v "$key" %s "${1#*=}"
        else
          fail "write ${1%%=*}=VALUE"
        fi
        ;;
      *) fail "unexpected '$1': write options as --name=value, and put the command after --" ;;
    esac
    shift
  done
  [[ ${2:-} == train || ${2:-} == sweep ]] || fail "end with -- train FLAGS or -- sweep FLAGS; see --help"
  job=("${@:2}")
  for word in "${job[@]}"; do
    case $previous in
      *=*) ;;
      --config | --config.* | --workdir | --grid | --seeds) word=$previous=$word ;;
    esac
    case $word in --config=* | --config.*=* | --grid=* | --seeds=*) recipe+=("$word") ;; esac
    case $word in
      --config=*) config=${word#*=} ;;
      --workdir=*) workdir=${word#*=} ;;
      --config.privacy.ledger=*) ledgers+=("${word#*=}") ;;
      --grid=privacy.ledger=*) IFS=, read -ra grid <<<"${word#*=*=}" && ledgers+=(${grid[@]+"${grid[@]}"}) ;;
      --dry?run) fail "put --dry-run before --" ;;
    esac
    previous=$word
  done
  [[ $config && $workdir ]] || fail "${job[0]} needs --config and --workdir"
  [[ ${job[0]} == train ]] || recipe+=(--sweep)
}

require() {
  local key
  for key; do [[ ${!key} ]] || fail "--${key//_/-} is required"; done
}

require_number() {
  local key
  for key; do [[ ${!key} =~ ^(0|[1-9][0-9]*)$ ]] || fail "--${key//_/-} must be a whole number"; done
}

require_tool() { [[ $dry_run ]] || command -v "$1" >/dev/null || fail "$1 is not on PATH"; }

# Installs the checkout into .venv, with these extras.
install_here() {
  run source "$root/launch/environment.sh"
  run environment "$root/.venv" --editable "${root}[$1]"
}

# `plan FOLDER [FLAG...]` runs `anon-jax plan` from a folder, and ends the launch if the job does not fit.
# It sets `needs`, and from that `download_gb`, `gated` and `extras`. A dry run only prints how.
plan() {
  local line=(${slice:+env JAX_PLATFORMS=cpu} "$program" plan "${recipe[@]}" ${slice:+"--slice=$slice"} "${@:2}" --json)
  local or_printed=' || [ -n "$plan" ]' # A mistake in the config leaves no plan to go on with.
  shell "plan=\$($(quote cd "$1") && $(quote "${line[@]}"))${despite_plan:+$or_printed}"
  shell "needs=\$($(quote "$root/.venv/bin/python" "$root/launch/needs.py") <<<\"\$plan\")"
  shell 'read -r download_gb gated extras <<<"$needs"'
}

is_judged() { [[ ! $dry_run && ! $despite_plan ]]; }

# `require_room GB PLACE ADVICE`, after `plan`.
require_room() {
  is_judged || return 0
  ((download_gb <= $1)) || fail "the models need $download_gb GB, and $2 holds $1; $3"
}

# `require_token TOKEN ADVICE`, after `plan`.
require_token() {
  is_judged || return 0
  [[ $gated == - || $1 ]] || fail "$gated is gated: accept its licence, and $2"
}

hf_home=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}

# After `plan`. What the cache holds counts as room, since it may be these models.
require_room_here() {
  local free used cache=${HF_HUB_CACHE:-$hf_home/hub}
  is_judged && mkdir -p "$cache" 2>/dev/null || return 0
  read -r _ _ _ free _ <<<"$(df -Pk "$cache/" | tail -n 1)"
  read -r used _ <<<"$(du -sk "$cache/" 2>/dev/null)"
  require_room $(((free + used) * 1024 / 1000000000)) "$cache" "set HF_HOME to a larger file system"
}

# Installs the checkout for NVIDIA GPUs, plans the job, and adds the extras that it calls for.
prepare_here() {
  local base=cuda
  [[ ${job[*]} != *gs://* ]] || base+=,gcs
  install_here "$base"
  plan .
  shell "[ -z \"\$extras\" ] || $(quote environment "$root/.venv" --editable "${root}[$base")\"\$extras\"]"
}

# Refuses a job that machines in the cloud could not run, before any is paid for.
require_portable_job() {
  local ledger advice='a gs:// path, as the machines are deleted, and with them the record of what was spent'
  while [[ $workdir == */ ]]; do workdir=${workdir%/}; done
  [[ $workdir == gs://?*/?* ]] || fail "--workdir must be gs://BUCKET/DIR, which all hosts share and which outlives them"
  if [[ $config == */* || $config == *.py ]]; then
    if [[ $config == /* ]] || ! git -C "$root" ls-files --error-unmatch -- "$config" &>/dev/null; then
      fail "only tracked files are shipped: git add the config, and give its path from the checkout's root"
    fi
    if ((${#ledgers[@]} == 0)) && sets_local_ledger "$config"; then
      fail "$config sets a ledger; give --config.privacy.ledger $advice"
    fi
  fi
  for ledger in ${ledgers[@]+"${ledgers[@]}"}; do
    [[ ! $ledger || $ledger == gs://?* ]] || fail "privacy.ledger must be $advice"
  done
}

# Prints a command for those machines. Compiled code is kept beside the workdir, so a preemption does not lose it.
# Inside, it would make a new workdir look used.
portable_job() {
  quote env "JAX_COMPILATION_CACHE_DIR=$workdir.xla" JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=1 "$@" \
    "${job[@]}" --distributed
}

# Whether a config file gives `ledger` a value that is not spelled as a gs:// path.
sets_local_ledger() {
  local assigned='ledger[]"'\'']* *[=:] *'
  git -C "$root" grep -qE -e "^[^#]*$assigned" --and --not -e "${assigned}[[(f]*[\"']gs://" -- "$1"
}

# Sets `id` to a name that no other launch has, and puts `needs` and the tracked files in a private folder, `stage`.
# It leaves out each ledger's ledger.json, without which no run can spend from the copy.
pack() {
  id=$name-$(date +%y%m%d%H%M%S)-$RANDOM
  stage=${TMPDIR:-/tmp}/$id
  run mkdir -m 700 "$stage"
  trap 'run rm -r "$stage"' EXIT
  local files=(git -C "$root" ls-files -z -- . ':(exclude,glob)**/ledger.json')
  shell "$(quote "${files[@]}") | $(quote tar -czf "$stage/source.tgz" -C "$root" --null -T -)"
  shell "echo \"\$needs\" >$(quote "$stage/needs")"
}
unpack_line='read -r download_gb gated extras <needs && mkdir -p checkout && tar -xzf source.tgz -C checkout && cd checkout'

# The token goes from the environment to a private file, and is never an argument.
save_token() { shell "(umask 077 && printenv HF_TOKEN >$(quote "$1"))"; }
