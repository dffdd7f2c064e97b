"""The launchers against mocks. PATH holds only those and basic tools, so no real client can be reached."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOOLS = "bash sh cat cp date dirname du env flock git gzip mkdir printenv rm sed setsid tail tar touch wc"
TOKEN = "hf_notARealToken"
AWKWARD = [
    "--config.anonymizer.instruction=It's  \"here\", $HOME $$ $(HOME) \\n \\' & é *\n\n#SBATCH -x\n\t!! %j\n",
    "--config.a=$(touch $MOCKS/executed) `touch $MOCKS/executed`",
    "--config.b='; touch $MOCKS/executed; '",
    "--config.c={a,b}",
    "--config.d=(1, 2)\\",
    "",
]
TRAIN = ["train", "--config=pod", "--workdir=gs://bucket/run"]
REQUIRED = {
    "gpu": [],
    "slurm": [],
    "tpu_vm": ["--zone=z", "--accelerator-type=v6e-16"],
    "gke": ["--name=run", "--compute-type=v6e-16"],
}
SECRET = "--hf-secret=projects/p/secrets/s/versions/1"
LEDGER_CONFIGS = {
    "local.py": 'config.privacy.ledger = "/data/ledger"',
    "keyword.py": "config.privacy.update(epsilon=4.0, ledger=folder)",
    "sweep.py": 'return {"privacy.ledger": ["ledgers/a"]}',
    "bucket.py": '# ledger = "/data"\nconfig.privacy.update(ledger="gs://bucket/ledger")',
}

# Each mock logs its call. `next NAME DEFAULT` takes the first of the answers that a test has queued.
PRELUDE = r"""#!/usr/bin/env bash
printf '%s\0' "${0##*/}" "$@" $'\1' >>"$MOCKS/calls"
next() {
  local answers=()
  [[ ! -f $MOCKS/$1.queue ]] || read -ra answers <"$MOCKS/$1.queue"
  echo "${answers[*]:1}" >"$MOCKS/$1.queue"
  answer=${answers[0]:-$2}
}
for word; do case $word in --command=* | --wrap=*) script=${word#*=} ;; esac; done
"""
MOCKS = {
    "anon-jax": r"""
        echo "$JAX_COMPILATION_CACHE_DIR $HF_HUB_CACHE" >"$MOCKS/caches"
        [[ $1 != plan ]] || { next plan 0; cat "$MOCKS/plan.json"; exit "$answer"; }
        [[ ${*: -1} != --list ]] || { next list 0; printf 'a\nb\nc\n'; exit "$answer"; }
        echo "${HF_TOKEN:-$(cat "${HF_TOKEN_PATH:-/dev/null}")}" >"$MOCKS/token"
        echo "$CUDA_VISIBLE_DEVICES$JAX_LOCAL_DEVICE_IDS" >"$MOCKS/devices"
        next status 0
        case $answer in
          reboot) kill -KILL $PPID ;;
          wait) trap 'exit 143' TERM; touch "$MOCKS/waiting"; read -rt 5 <>"$MOCKS/release" || true ;;
          *) exit "$answer" ;;
        esac""",
    "nvidia-smi": "",
    "sleep": "",
    "scontrol": "",
    "sudo": "",
    "mountpoint": "exit 1",
    "pip": r"""
        while [[ $# -gt 0 ]]; do [[ $1 != -c ]] || cat "$2" >"$MOCKS/lock" || exit; shift; done
        next pip 0; exit "$answer" """,
    "squeue": 'next job RUNNING; echo "$answer"',
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "sbatch": r"""
        env >"$MOCKS/job_environment"
        SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=2 sh -c "$script" """,
    "python3": r"""
        [[ $1 != -c ]] || exec cat "$MOCKS/secret"
        mkdir -p ../tools/bin ../venv/bin
        cp "$MOCKS/bin/pip" ../tools/bin/uv
        cp "$MOCKS/bin/anon-jax" ../venv/bin
        next install 0; exit "$answer" """,
    # Kubernetes expands $(NAME) and $$ before the container's shell starts.
    "gcluster": r"""
        for word; do [[ $word != --build-context=* ]] || context=${word#*=}; done
        mkdir -p "$MOCKS/machine" && cp "$context"/* "$MOCKS/machine" && cd "$MOCKS/machine" || exit
        env -u HF_TOKEN bash -c "$(sed 's/\$\$/$/g; s/\$(HOME)/expanded/g' <<<"$script")" """,
    "gcloud": r"""
        [[ $1 != alpha ]] || shift
        case $4 in
          create) rm -rf "$MOCKS/machine"; mkdir "$MOCKS/machine"; next create 0; exit "$answer" ;;
          describe) next state ACTIVE; echo "$answer"; [[ $answer != ERROR* ]] ;;
          delete) next delete 0; echo "$answer"; [[ $answer == 0 ]] ;;
          scp) for word; do [[ ! -f $word ]] || cp "$word" "$MOCKS/machine"; done ;;
          ssh)
            cd "$MOCKS/machine"; unset HF_TOKEN
            [[ $script == *anon-jax* ]] || exec sh -c "$script"
            next ssh connect
            case $answer in
              connect) sh -c "$script" ;;
              refuse) exit 1 ;;
              hang) touch "$MOCKS/waiting"; read -rt 60 <>"$MOCKS/release" ;;
              drop)
                set -m; sh -c "$script" &
                until [[ -f $MOCKS/waiting ]]; do read -rt 0.01 <>"$MOCKS/release"; done
                kill -HUP -- -$!; exit 255 ;;
              return) echo 1<>"$MOCKS/release"; sh -c "$script" ;;
            esac ;;
        esac""",
}


class Site:
    """A checkout with an awkward path, and the mocks that stand for the machines."""

    def __init__(self, root, mocks):
        self.root, self.mocks = root, mocks
        self.environment = {"PATH": str(mocks / "bin"), "MOCKS": str(mocks), "TMPDIR": str(mocks / "tmp")}
        self.environment["HOME"] = str(mocks)
        self.plan()

    def plan(self, **needs):
        plan = {"extras": [], "download_gb": 1.5, "gated": {}} | needs
        (self.mocks / "plan.json").write_text(json.dumps(plan))

    def queue(self, **answers):
        for name, words in answers.items():
            (self.mocks / f"{name}.queue").write_text(f"{words}\n")

    def line(self, launcher, *options, job=TRAIN):
        return [self.root / "launch" / f"{launcher}.sh", *REQUIRED[launcher], *options, "--", *job]

    def execute(self, line):
        return subprocess.run(
            line, env=self.environment, cwd=self.root, capture_output=True, text=True, timeout=120
        )

    def launch(self, launcher, *options, job=TRAIN):
        return self.execute(self.line(launcher, *options, job=job))

    def start(self, launcher):
        process = subprocess.Popen(
            self.line(launcher),
            env=self.environment,
            start_new_session=True,
            preexec_fn=lambda: [signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)],
        )
        while not (self.mocks / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.01)
        return process

    def read(self, name):
        return (self.mocks / name).read_bytes().decode()

    def calls(self, tool=None):
        calls = [call.split("\0")[:-1] for call in self.read("calls").split("\1\0")[:-1]]
        return [call[1:] for call in calls if call[0] == tool] if tool else calls

    def runs(self):
        return [call for call in self.calls("anon-jax") if call[0] != "plan"]

    def tpus(self, verb):
        return [call[call.index(verb) + 1] for call in self.calls("gcloud") if verb in call]

    def billed(self):
        return [call for call in self.calls() if call[0] in ("gcloud", "gcluster", "sbatch")] + self.runs()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    for tool in TOOLS.split():
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    base = tmp_path_factory.mktemp("launchers")
    root = base / "it's a $checkout"
    shutil.copytree(ROOT / "launch", root / "launch")
    for folder in (".venv/bin", ".venv-test/bin", ".ci", "benchmarks", "runs"):
        (root / folder).mkdir(parents=True)
    for name in ("constraints.txt", ".ci/run", "benchmarks/run.sh"):
        shutil.copy(ROOT / name, root / name)
    (base / "bin").mkdir()
    for tool in TOOLS.split():
        (base / "bin" / tool).symlink_to(shutil.which(tool))
    for name, body in MOCKS.items():
        (base / "bin" / name).write_text(f"{PRELUDE}{body}\nexit\n" if body else f"{PRELUDE}exit 0\n")
        (base / "bin" / name).chmod(0o755)
    (base / "bin/df").write_text("#!/bin/sh\necho Filesystem; echo home 99000000 0 49000000 1% /\n")
    (base / "bin/df").chmod(0o755)
    for name in ("pip", "anon-jax"):
        (root / ".venv/bin" / name).symlink_to(base / "bin" / name)
    (root / ".venv/bin/python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -IS "$@"\n')
    (root / ".venv/bin/python").chmod(0o755)
    (root / ".venv-test/bin/pip").symlink_to(base / "bin/pip")
    for name in ("mine.py", "untracked.py", "runs/private.txt"):
        (root / name).write_text("staged")
    for name, text in LEDGER_CONFIGS.items():
        (root / "launch" / name).write_text(text)
    (root / "launch/ledger.json").touch()
    git = ["sh", "-c", "git init -q && git add launch constraints.txt mine.py"]
    subprocess.run(git, cwd=root, env={"PATH": str(base / "bin")}, check=True)
    (root / "mine.py").write_text("edited")
    return root


@pytest.fixture
def site(checkout, tmp_path):
    (tmp_path / "bin").symlink_to(checkout.parent / "bin")
    (tmp_path / "tmp").mkdir()
    (tmp_path / "calls").touch()
    (tmp_path / "secret").write_text(TOKEN)
    os.mkfifo(tmp_path / "release")
    yield Site(checkout, tmp_path)
    assert not (tmp_path / "executed").exists()
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("launcher", REQUIRED)
def test_overrides_and_the_token_arrive_and_a_dry_run_prints_the_same_commands(site, launcher):
    site.environment["HF_TOKEN"] = TOKEN
    site.plan(extras=["aim", "search"], gated={"org/model": "a licence"})
    options, job = [SECRET] * (launcher == "gke"), [*TRAIN, *AWKWARD]
    dry = site.launch(launcher, "--dry-run", *options, job=job)
    assert (dry.returncode, dry.stderr, site.calls()) == (0, "", [])
    assert not list((site.mocks / "tmp").iterdir())

    logs = []
    for line in (site.line(launcher, *options, job=job), ["bash", "-e", "-c", dry.stdout]):
        result = site.execute(line)
        assert result.returncode == 0, result.stderr
        assert site.runs() == [job + ["--distributed"] * (launcher in ("tpu_vm", "gke"))]
        assert site.calls("anon-jax")[0][:7] == ["plan", "--config=pod", *AWKWARD[:-1]]
        installed = [word for call in site.calls() if "install" in call for word in call if "[" in word]
        assert installed[-1].endswith(",gcs,aim,search]")
        assert site.read("token").strip() == TOKEN
        assert TOKEN not in dry.stdout + result.stdout + result.stderr + site.read("calls")
        logs.append(re.sub(r"-\d{12}-\d+|(?<=--name=run)-\w+", "", site.read("calls")))
        (site.mocks / "calls").write_text("")
    assert logs[0] == logs[1]


@pytest.mark.parametrize("launcher", REQUIRED)
def test_help_calls_nothing(site, launcher):
    result = site.execute([site.root / f"launch/{launcher}.sh", "--help"])
    assert result.returncode == 0 and result.stdout.startswith(f"usage: launch/{launcher}.sh [--dry-run]")
    assert not site.calls()


@pytest.mark.parametrize(
    ("launcher", "line", "cause"),
    [
        ("gpu", [], "-- train"),
        ("gpu", TRAIN, "after --"),
        ("gpu", ["--spot", "--", *TRAIN], "unknown option --spot"),
        ("gpu", ["--", "train", "--config=pod"], "--workdir"),
        ("gpu", ["--", *TRAIN, "--dry-run"], "before --"),
        ("slurm", ["--dry_run", "--", *TRAIN], "--dry-run"),
        ("slurm", ["--nodes", "2", "--", *TRAIN], "--nodes=VALUE"),
        ("slurm", ["--nodes=a[$(touch $MOCKS/executed)]", "--", *TRAIN], "whole number"),
        ("tpu_vm", ["--", *TRAIN], "--zone is required"),
        ("tpu_vm", ["--zone=z", "--accelerator-type=v3-8", "--", *TRAIN], "--runtime-version"),
        ("tpu_vm", [*REQUIRED["tpu_vm"], "--", *TRAIN, "--workdir", "runs/a"], "gs://"),
        ("tpu_vm", [*REQUIRED["tpu_vm"], "--", *TRAIN, "--config=untracked.py"], "git add"),
        ("tpu_vm", [*REQUIRED["tpu_vm"], "--", *TRAIN, "--workdir=gs://bucket//"], "gs://BUCKET/DIR"),
        ("gke", ["--name=run", "--compute-type=ct6e-standard-4t", "--", *TRAIN], "--slice"),
        ("gke", ["--name=run", "--", *TRAIN], "--compute-type is required"),
        ("gke", ["--name=run", "--compute-type=nvidia-l4", "--", *TRAIN], "TPU"),
        ("gke", [*REQUIRED["gke"], "--", *TRAIN, "--workdir=runs/a"], "gs://"),
        ("gke", [*REQUIRED["gke"], "--hf-secret=hf_another", "--", *TRAIN], "not the token"),
        ("gke", [*REQUIRED["gke"], f"--env=HF_TOKEN={TOKEN}", "--", *TRAIN], "HF_TOKEN"),
    ],
)
def test_a_mistake_gives_one_line(site, launcher, line, cause):
    site.environment["HF_TOKEN"] = TOKEN
    result = site.execute([site.root / f"launch/{launcher}.sh", *line])
    assert (result.returncode, result.stdout, site.calls()) == (2, "", [])
    (message,) = result.stderr.splitlines()
    assert cause in message and "hf_" not in message


@pytest.mark.parametrize("launcher", ["tpu_vm", "gke"])
def test_only_tracked_files_are_shipped_with_their_edits(site, launcher):
    assert site.launch(launcher, job=[*TRAIN, "--config=mine.py"]).returncode == 0
    shipped = {path.name for path in (site.mocks / "machine/checkout").iterdir()}
    assert shipped == {"launch", "constraints.txt", "mine.py"}
    assert site.read("machine/checkout/mine.py") == "edited"
    assert not list((site.mocks / "machine").rglob("ledger.json"))


@pytest.mark.parametrize("launcher", ["tpu_vm", "gke"])
@pytest.mark.parametrize(
    "words",
    [
        "--config.privacy.ledger=/home/me/ledger",
        "--config.privacy.ledger ledgers/mine",
        "--grid=privacy.ledger=gs://bucket/a,b",
        "--grid privacy.ledger=a",
        "--config=launch/local.py",
        "--config=launch/keyword.py",
        "--config=launch/sweep.py",
    ],
)
def test_a_ledger_on_a_disk_that_will_be_deleted_is_refused(site, launcher, words):
    result = site.launch(launcher, job=["sweep", *TRAIN[1:], *words.split()])
    assert (result.returncode, result.stdout, site.calls()) == (2, "", [])
    (message,) = result.stderr.splitlines()
    assert "privacy.ledger" in message and "gs://" in message


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        ("tpu_vm", "--config.privacy.ledger=gs://bucket/ledger"),
        ("gke", "--grid=privacy.ledger=gs://bucket/a,gs://bucket/b"),
        ("gke", "--config=launch/bucket.py"),
        ("gke", "--config=launch/local.py --config.privacy.ledger gs://bucket/ledger"),
        ("gpu", "--config.privacy.ledger=/home/me/ledger"),
        ("slurm", "--config.privacy.ledger=/shared/ledger"),
    ],
)
def test_a_ledger_that_outlives_the_job_is_accepted(site, launcher, words):
    result = site.launch(launcher, "--dry-run", job=["sweep", *TRAIN[1:], *words.split()])
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("launcher", REQUIRED)
def test_a_launcher_installs_only_from_the_lock(site, launcher):
    assert site.launch(launcher, *[SECRET] * (launcher == "gke")).returncode == 0
    installs = [call for call in site.calls() if "install" in call]
    assert installs and all(call[call.index("-c") + 1].endswith("constraints.txt") for call in installs)
    assert site.read("lock") == (ROOT / "constraints.txt").read_text()


@pytest.mark.parametrize("script", ["launch/quickstart.sh", "launch/test.sh", "benchmarks/run.sh", ".ci/run"])
def test_a_script_installs_from_the_lock_and_stops_if_that_fails(site, script):
    site.queue(pip=9)
    assert site.execute([site.root / script]).returncode == 9
    assert [call[:2] for call in site.calls()] == [["pip", "install"]]
    assert site.read("lock") == (ROOT / "constraints.txt").read_text()


@pytest.mark.parametrize(
    ("launcher", "options", "flags"),
    [
        ("gpu", [], []),
        ("slurm", ["--nodes=2", "--gpus-per-node=4"], ["--slice=h200-8"]),
        ("tpu_vm", [], ["--slice=v6e-16", "--host_gb=720"]),
        ("gke", ["--slice=v5p-8"], ["--slice=v5p-8"]),
    ],
)
def test_a_job_that_does_not_fit_is_not_launched(site, launcher, options, flags):
    site.queue(plan="1 1")
    job = ["sweep", "--config", "pod", "--workdir", "gs://b/run", "--grid", "a=1,2", "--seeds=0", "--point=1"]
    assert site.launch(launcher, *options, job=job).returncode == 1
    assert site.calls("anon-jax") == [
        ["plan", "--config=pod", "--grid=a=1,2", "--seeds=0", "--sweep", *flags, "--json"]
    ]
    assert not site.billed()
    assert site.launch(launcher, *options, "--despite-plan").returncode == 0 and site.runs()


@pytest.mark.parametrize(
    ("launcher", "needs", "cause"),
    [
        ("slurm", {"download_gb": 50.5}, "need 51 GB, and /.* holds 50; set HF_HOME"),
        ("tpu_vm", {"download_gb": 361}, "need 361 GB, and a worker holds 360"),
        ("gke", {"download_gb": 41}, "--model-cache"),
        ("slurm", {"gated": {"org/model": "a licence"}}, "org/model is gated.* HF_TOKEN"),
        ("tpu_vm", {"gated": {"org/model": "a licence"}}, "org/model is gated.* HF_TOKEN"),
        ("gke", {"gated": {"org/model": "a licence"}}, "org/model is gated.* --hf-secret"),
    ],
)
def test_models_that_the_machines_could_not_fetch_are_refused(site, launcher, needs, cause):
    site.plan(**needs)
    result = site.launch(launcher)
    assert (result.returncode, site.billed()) == (2, [])
    assert re.search(cause, result.stderr.splitlines()[-1])


def test_a_gpu_machines_disk_is_checked_under_any_slice(site):
    site.plan(download_gb=50.5)
    assert "holds 50; set HF_HOME" in site.launch("gpu", "--slice=h100-1").stderr


def test_slurm_takes_a_saved_login_for_a_token(site):
    site.plan(gated={"org/model": "a licence"})
    (home := site.mocks / ".cache/huggingface").mkdir(parents=True)
    (home / "token").write_text(TOKEN)
    assert site.launch("slurm").returncode == 0


@pytest.mark.parametrize(("size", "mounts"), [(60, 0), (151, 1)])
def test_a_tpu_keeps_large_models_in_memory_and_compiled_code_beside_the_workdir(site, size, mounts):
    site.plan(download_gb=size)
    assert site.launch("tpu_vm", job=[*TRAIN, "--workdir=gs://bucket/run/"]).returncode == 0
    assert [call[-2:] for call in site.calls("sudo")] == [
        ["tmpfs", f"{site.mocks}/.cache/huggingface"]
    ] * mounts
    assert site.read("caches") == "gs://bucket/run.xla \n"


def test_gke_takes_a_model_cache_and_names_each_submission_anew(site):
    site.plan(download_gb=151)
    for _ in range(2):
        result = site.launch("gke", "--model-cache=/models", f"--name={'a' * 28}")
    assert site.read("caches") == "gs://bucket/run.xla /models\n"
    first, second = (call[2].removeprefix("--name=") for call in site.calls("gcluster"))
    assert first != second and len(second) == 28 and second in result.stderr


def test_the_real_plan_takes_a_launchers_flags_and_gives_what_it_reads(site, command):
    job = ["sweep", "--config=adaptive_cpu", "--workdir=gs://bucket/run", "--seeds=0"]
    site.launch("tpu_vm", job=job)
    status, plan, errors = command(*site.calls("anon-jax")[0])
    assert status == 0, errors
    (site.mocks / "plan.json").write_text(plan)
    assert site.launch("tpu_vm", job=job).returncode == 0
    assert site.calls("uv")[-1][-1] == ".[tpu,gcs,mipro,search]"


def test_gpu_chooses_devices_and_extras(site):
    site.launch("gpu", "--gpus=2,3", job=[*TRAIN, "--workdir=runs/a"])
    assert site.read("devices") == "2,3\n"
    site.launch("gpu", job=[*TRAIN[:2], "--workdir=runs/a"])
    assert [call[-1] for call in site.calls("pip")] == [f"{site.root}[cuda,gcs]", f"{site.root}[cuda]"]


def test_gpu_passes_sigterm_on(site):
    site.queue(status="wait")
    process = site.start("gpu")
    process.terminate()
    assert process.wait(40) == 143


def test_slurm_runs_a_task_on_each_node_and_stores_no_token(site):
    site.environment["HF_TOKEN"] = TOKEN
    site.launch("slurm", "--nodes=2", "--gpus-per-node=4", "--grace=60", "--comment=a b")
    (sbatch,) = site.calls("sbatch")
    assert {"--ntasks=2", "--gres=gpu:4", "--requeue", "--signal=TERM@60", "--comment=a b"} <= set(sbatch)
    assert site.runs() == [[*TRAIN, "--distributed"]]
    assert site.read("devices") == "0,1,2,3\n"
    assert TOKEN not in site.read("job_environment")
    assert (site.root / ".venv/hf_token").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("status", "state", "restarts", "requeued"),
    [
        (143, "RUNNING", 1, True),
        (143, "RUNNING", 2, False),
        (143, "COMPLETING", 0, False),
        *((status, "RUNNING", 0, False) for status in (0, 1, 2, 75)),
    ],
)
def test_slurm_requeues_only_a_stopped_run(site, status, state, restarts, requeued):
    site.queue(status=status, job=state)
    site.environment["SLURM_RESTART_COUNT"] = str(restarts)
    assert site.launch("slurm", "--restarts=2").returncode == status
    assert site.calls("scontrol") == [["requeue", "7"]] * requeued


def test_slurm_makes_an_array_of_a_sweep(site):
    job = ["sweep", *TRAIN[1:], "--grid=a=1,2,3", *AWKWARD]
    dry = site.launch("slurm", "--dry-run", "--parallel=2", job=job)
    assert not site.calls()
    site.queue(status="143 143")
    site.launch("slurm", "--parallel=2", job=job)
    site.execute(["bash", "-c", dry.stdout])
    assert site.runs() == [[*job, "--list"], [*job, "--point=2"]] * 2
    assert ["--array=0-2%2" in call for call in site.calls("sbatch")] == [True, True]
    assert site.calls("scontrol") == [["requeue", "7_2"]] * 2


def test_slurm_submits_no_broken_sweep(site):
    site.queue(list=1)
    assert site.launch("slurm", job=["sweep", *TRAIN[1:]]).returncode == 1
    assert not site.calls("sbatch")


@pytest.mark.parametrize(
    ("answers", "status", "tpus", "runs"),
    [
        pytest.param({"state": "WAITING_FOR_RESOURCES ERROR PROVISIONING"}, 0, 1, 1, id="queues"),
        pytest.param({"status": "143"}, 0, 2, 2, id="preempted with notice"),
        pytest.param({"ssh": "refuse", "state": "ACTIVE SUSPENDED"}, 0, 2, 1, id="preempted without notice"),
        pytest.param({"status": "1", "state": "ACTIVE SUSPENDING"}, 0, 2, 2, id="crashed by a preemption"),
        pytest.param({"status": "reboot"}, 0, 2, 2, id="rebooted"),
        pytest.param({"status": "143 143"}, 143, 2, 2, id="out of restarts"),
        pytest.param({"status": "wait", "ssh": "drop return"}, 0, 1, 1, id="connection dropped"),
        pytest.param({"status": "1"}, 1, 1, 1, id="bad input"),
        pytest.param({"status": "75"}, 75, 1, 1, id="workdir held"),
        pytest.param({"install": "1 1 1 1 1"}, 2, 1, 0, id="install fails"),
        pytest.param({"state": "FAILED"}, 2, 1, 0, id="request fails"),
        pytest.param({"state": "ERROR:NOT_FOUND", "delete": "NOT_FOUND"}, 2, 1, 0, id="deleted by hand"),
        pytest.param({"state": "ERROR:UNAUTHENTICATED " * 3}, 0, 1, 1, id="logged in again"),
        pytest.param({"state": "ERROR:UNAUTHENTICATED " * 61}, 2, 1, 0, id="login lapsed"),
        pytest.param({"create": "1", "delete": "NOT_FOUND"}, 1, 1, 0, id="request refused"),
    ],
)
def test_tpu_restarts_only_when_lost_and_deletes_what_it_created(site, answers, status, tpus, runs):
    site.queue(**answers)
    result = site.launch("tpu_vm", "--spot", "--restarts=1", "--project=p")
    assert result.returncode == status, result.stderr
    assert len(set(site.tpus("create"))) == tpus and site.tpus("delete") == site.tpus("create")
    assert len(site.runs()) == runs
    assert all("--project=p" in call for call in site.calls("gcloud"))
    flags = {"alpha", "--spot", "--runtime-version=v2-alpha-tpuv6e", "--autocheckpoint-enabled"}
    assert flags <= set(site.calls("gcloud")[0])


def test_tpu_never_takes_the_bare_name_of_an_existing_one(site):
    site.queue(create="1 1")
    for _ in range(2):
        site.launch("tpu_vm", "--name=theirs")
    assert len({"theirs", *site.tpus("delete")}) == 3


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGHUP), (os.kill, signal.SIGTERM)]
)
def test_tpu_is_deleted_on_a_signal(site, send, number):
    site.queue(ssh="hang", delete="PROVISIONING")
    process = site.start("tpu_vm")
    send(process.pid, number)
    assert process.wait(40) != 0
    assert site.tpus("delete") == site.tpus("create") * 2


def test_tpu_says_how_to_delete_one_that_it_could_not(site):
    site.queue(delete="DENIED " * 20)
    result = site.launch("tpu_vm")
    assert result.returncode == 1
    assert f"queued-resources delete {site.tpus('create')[0]} --zone=z" in result.stderr.splitlines()[-1]


def test_gke_restarts_on_eviction_and_not_on_a_mistake(site):
    site.launch("gke", "--topology=4x4", "--restarts=3")
    (call,) = site.calls("gcluster")
    flags = dict(word.split("=", 1) for word in call[2:])
    codes = set(flags["--restart-on-exit-codes"].split(","))
    assert {"137", "143"} <= codes and not {"1", "2", "75"} & codes
    assert (flags["--restarts"], flags["--topology"]) == ("3", "4x4")
