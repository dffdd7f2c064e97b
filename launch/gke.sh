#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/gke.sh [--dry-run] --name=NAME --compute-type=TYPE [options] --
         train|sweep --config=C --workdir=gs://BUCKET/DIR [flags]

Plans the job, and submits the checkout's tracked files to a GKE cluster's TPUs, with Cluster Toolkit's gcluster.
GCLUSTER_IMAGE_REPO must name an Artifact Registry repository for the image.

  --dry-run             print the commands, and run none
  --name=NAME           the start of the job's name, of at most 28 characters
  --compute-type=TYPE   a TPU type, for example v6e-16
  --base-image=IMAGE    an image with bash, pip and Python 3.11 or newer (default: python:3.12)
  --hf-secret=SECRET    projects/P/secrets/S/versions/V in Secret Manager, from which the pods read HF_TOKEN
  --grace=SECONDS       how long an evicted pod has to save (default: 120)
  --restarts=N          how often the job may restart (default: 10)
  --model-cache=DIR     where the pods keep models, such as a volume from --mount (default: the node's disk)
  --slice=SLICE         the devices that `anon-jax plan` assumes (default: the compute type)
  --despite-plan        submit even if the plan does not fit

Other options go to `gcluster job submit`, for example --cluster=C, --location=L, --project=P, --topology=4x4
and --service-account=A.
END
}

options='name compute_type base_image hf_secret grace restarts model_cache'
name='' compute_type='' base_image=python:3.12 hf_secret='' grace=120 restarts=10 model_cache=''
parse "$@"
require name compute_type
require_number grace restarts
[[ $name =~ ^[a-z]([a-z0-9-]{0,26}[a-z0-9])?$ ]] || fail "--name takes at most 28 of a-z, 0-9 and -"
[[ $compute_type =~ ^(v[0-9]|tpu|ct[0-9]) ]] || fail "--compute-type must be a TPU type, for example v6e-16"
[[ ! $hf_secret || $hf_secret =~ ^projects/[A-Za-z0-9_.:/-]+/versions/[A-Za-z0-9_-]+$ ]] ||
  fail "--hf-secret takes a secret's name, projects/P/secrets/S/versions/V, and not the token"
[[ $slice || $compute_type == v* ]] || fail "give --slice too, for example v6e-16, so that the job can be planned"
require_portable_job
require_tool gcluster

: "${slice:=$compute_type}"
install_here gcs
plan "$root"
# GKE leaves pods under half of a node's default disk of 100 GB, and the image and packages take some.
[[ $model_cache ]] || require_room 40 "a node's disk" "--mount a volume, and name it in --model-cache"
require_token "$hf_secret" "give --hf-secret, since HF_TOKEN stays on this machine"

command="$unpack_line && pip install --quiet -c constraints.txt \".[tpu,gcs\$extras]\""
command+=${hf_secret:+ google-cloud-secret-manager}
if [[ $hf_secret ]]; then
  reader="from google.cloud.secretmanager import SecretManagerServiceClient as Client"
  reader+="; print(Client().access_secret_version(name=\"$hf_secret\").payload.data.decode())"
  command+=" && HF_TOKEN=\$($(quote python3 -c "$reader")) && export HF_TOKEN"
fi
# Kubernetes rewrites $$ and $(NAME) in a command. An empty string after each quoted $ hides them from it.
line=$(portable_job ${model_cache:+"HF_HUB_CACHE=$model_cache"} anon-jax) hidden="\$''"
command+=" && exec ${line//\$/$hidden}"

pack
# gcluster refuses a name that exists, even a failed job's.
printf -v name %s-%04x "${name:0:23}" $RANDOM
# A pod that is evicted ends with 143 or 137, and its peers may abort with 134 or 139. Other codes fail the job.
run gcluster job submit --name="$name" --compute-type="$compute_type" --base-image="$base_image" \
  --build-context="$stage" --grace-period="${grace}s" --restarts="$restarts" \
  --restart-on-exit-codes=134,137,139,143 ${extra[@]+"${extra[@]}"} --command="$command"
[[ $dry_run ]] || say "submitted the job $name"
