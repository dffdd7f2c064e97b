#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
usage: launch/gke.sh [--dry-run] --name=NAME --compute-type=TYPE [options] --
         train|sweep --config=C --workdir=gs://BUCKET/DIR [flags]

Submits the checkout's tracked files as a job on a GKE cluster's TPUs, with Cluster Toolkit's gcluster.
GCLUSTER_IMAGE_REPO must name an Artifact Registry repository for the image.

  --dry-run             print the commands, and run none
  --name=NAME           the job's name, of at most 28 characters
  --compute-type=TYPE   a TPU type, for example v6e-16
  --base-image=IMAGE    an image with bash, pip and Python 3.11 or newer (default: python:3.12)
  --hf-secret=SECRET    projects/P/secrets/S/versions/V in Secret Manager, from which the pods read HF_TOKEN
  --grace=SECONDS       how long an evicted pod has to save (default: 120)
  --restarts=N          how often the job may restart (default: 10)

Other options go to `gcluster job submit`, for example --cluster=C, --location=L, --project=P, --topology=4x4
and --service-account=A.
END
}

options='name compute_type base_image hf_secret grace restarts'
name='' compute_type='' base_image=python:3.12 hf_secret='' grace=120 restarts=10
parse "$@"
require name compute_type
require_number grace restarts
[[ $name =~ ^[a-z]([a-z0-9-]{0,26}[a-z0-9])?$ ]] || fail "--name takes at most 28 of a-z, 0-9 and -"
[[ $compute_type =~ ^(v[0-9]|tpu|ct[0-9]) ]] || fail "--compute-type must be a TPU type, for example v6e-16"
[[ ! $hf_secret || $hf_secret =~ ^projects/[A-Za-z0-9_.:/-]+/versions/[A-Za-z0-9_-]+$ ]] ||
  fail "--hf-secret takes a secret's name, projects/P/secrets/S/versions/V, and not the token"
require_portable_job
require_tool gcluster
[[ $hf_secret || ! ${HF_TOKEN:-} ]] || say "HF_TOKEN stays on this machine; a gated model needs --hf-secret"

install=(pip install --quiet -c constraints.txt '.[tpu,gcs]' ${hf_secret:+google-cloud-secret-manager})
command="$unpack_line && $(quote "${install[@]}")"
if [[ $hf_secret ]]; then
  reader="from google.cloud.secretmanager import SecretManagerServiceClient as Client"
  reader+="; print(Client().access_secret_version(name=\"$hf_secret\").payload.data.decode())"
  command+=" && HF_TOKEN=\$($(quote python3 -c "$reader")) && export HF_TOKEN"
fi
# Kubernetes rewrites $$ and $(NAME) in a command. An empty string after each quoted $ hides them from it.
line=$(quote anon-jax "${job[@]}" --distributed) hidden="\$''"
command+=" && exec ${line//\$/$hidden}"

pack
# A pod that is evicted ends with 143 or 137, and its peers may abort with 134 or 139. Other codes fail the job.
run gcluster job submit --name="$name" --compute-type="$compute_type" --base-image="$base_image" \
  --build-context="$stage" --grace-period="${grace}s" --restarts="$restarts" \
  --restart-on-exit-codes=134,137,139,143 ${extra[@]+"${extra[@]}"} --command="$command"
