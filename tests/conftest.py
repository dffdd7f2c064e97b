"""Tests have four CPU devices, use one unless they name a mesh, and seek no accelerator or cluster."""

import functools
import gc
import json
import math
import os
import shutil
import sys
from pathlib import Path

import filelock
import pytest

CACHE = Path(__file__).parents[1] / ".pytest_cache"

# Containers often turn bytecode off, and then each process that a test starts compiles every library anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(CACHE / "bytecode"))
sys.dont_write_bytecode = False

gc.set_threshold(50_000)  # As the command does: imports and tracing make many objects, and little garbage.

os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE / "xla"))
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="4",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    # Most of the tests' time is spent compiling. These choose the quickest way to machine code.
    XLA_FLAGS="--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
    # Each worker has one core, and threads that spin while they wait would take the other's.
    OMP_NUM_THREADS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TRANSFORMERS_VERBOSITY="error",
)

# Files whose tests train, start processes or compile many programs, from the longest to the shortest.
SLOW_FILES = """
    runtime/test_hosts experiment/test_private models/test_families runtime/test_preemption
    test_lowering test_benchmarks experiment/test_sweep training/test_dpsgd training/test_grpo
    cli/test_evaluate cli/test_plan training/test_loop experiment/test_classifier_stages cli/test_main
    cli/test_export experiment/test_papers experiment/test_search experiment/test_task_recipes
    privacy/test_audit training/test_ppo training/test_footprint test_released
    inference/test_resharding
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slow tier is those files, and any test that needs real weights or a trained workdir."""
    files = [Path(__file__).parent / f"{name}.py" for name in SLOW_FILES.split()]
    real = [item for item in items if item.get_closest_marker("real_weights")]
    for item in items:
        if item.path in files or item in real or {"smoke", "short"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)
    # The longest files start first, so that the workers end together.
    ranks = {path: rank for rank, path in enumerate([*(item.path for item in real), *files])}
    items.sort(key=lambda item: ranks.get(item.path, math.inf))


@pytest.fixture(autouse=True, scope="session")
def _one_device():
    """The default mesh would take all four, and pad small batches to four times the work."""
    import jax

    from anon_jax.models.sharding import MeshShape

    def build(shape, devices=None, build=MeshShape.build):
        return build(shape, devices or (jax.devices()[:1] if shape == MeshShape() else None))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MeshShape, "build", build)
        yield


@pytest.fixture(autouse=True, scope="session")
def _computed_once():
    """Two slow functions of libraries, which the tests call thousands of times with the same arguments."""
    import httpcore2
    from dp_accounting.rdp import rdp_privacy_accountant

    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((httpcore2, "default_ssl_context"), (rdp_privacy_accountant, "_compute_log_a")):
            patch.setattr(module, name, functools.cache(getattr(module, name)))
        yield


@pytest.fixture(autouse=True, scope="module")
def _room_to_compile():
    """Compiled programs keep their memory maps, and XLA crashes when Linux's 65,530 are used up."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def _usual_umask():
    """Reading a private file tightens the process's umask."""
    os.umask(0o022)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny random Llama that transformers wrote. Its pad token is its end token."""
    from tests import support

    return support.save_llama(tmp_path_factory.mktemp("llama"))


def _shared_run(tmp_path_factory, name, overrides):
    """The first worker to ask trains, and the others find the workdir finished."""
    from anon_jax.experiment import config, runner

    own = tmp_path_factory.getbasetemp()
    workdir = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / name
    with filelock.FileLock(f"{workdir}.lock"):
        runner.run(config.load("smoke", overrides), str(workdir), show=lambda text: None)
    return workdir


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The workdir of a finished `smoke` run. Tests that change it work on a copy."""
    return _shared_run(tmp_path_factory, "smoke", {})


@pytest.fixture(scope="session")
def short(tmp_path_factory):
    """The workdir of `processes.TRAIN`, run in one process and never interrupted."""
    from tests import processes

    return _shared_run(tmp_path_factory, "short", processes.SHORT)


@pytest.fixture(scope="session")
def shipped(llama, tmp_path_factory):
    """Stands in for the package's weights: `rewriter` is a tiny Llama, and `finder` holds no weights."""
    from anon_jax.anonymization.rewriter import GENERALIZING

    folder = tmp_path_factory.mktemp("shipped")
    GENERALIZING.save(shutil.copytree(llama, folder / "rewriter"))
    (folder / "finder").mkdir()
    (folder / "finder/labels.json").touch()
    (folder / "finder/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(llama)}))
    return folder


@pytest.fixture
def checking(shipped, monkeypatch):
    """Flags for the default anonymizer with a fake finder, rewriter and encoder, which download nothing."""
    from anon_jax.anonymizer import methods
    from anon_jax.experiment import loading
    from anon_jax.experiment.registry import ModelRegistry
    from tests.anonymization import fakes

    for name in ("FINDER", "VERIFIER"):
        monkeypatch.setattr(methods, name, str(shipped / "finder"))
    monkeypatch.setattr(methods, "Verifier", fakes.Verifier)
    monkeypatch.setattr(methods, "REWRITER", str(shipped / "rewriter"))
    monkeypatch.setattr(loading, "encoder_shape", lambda name: None)
    monkeypatch.setattr(ModelRegistry, "classifier", lambda *_: fakes.Marker())
    monkeypatch.setattr(ModelRegistry, "local_model", lambda *_: fakes.Generalizing())
    monkeypatch.setattr(ModelRegistry, "encoder", lambda *_: fakes.Tagger())
    return f"--checker={shipped}/rewriter", f"--encoder={shipped}/rewriter"


@pytest.fixture
def models(checking, monkeypatch):
    """With `checking`: put a fake here under a folder to have it loaded for that folder."""
    from anon_jax.experiment.registry import ModelRegistry

    fakes, other = {}, ModelRegistry.local_model
    monkeypatch.setattr(
        ModelRegistry,
        "local_model",
        lambda self, name: fakes.get(Path(name).resolve()) or other(self, name),
    )
    return fakes


@pytest.fixture
def command(capsys):
    """Runs `anon-jax` in this process, and returns its exit status, output and errors."""
    from anon_jax.cli import main

    def run(*arguments):
        capsys.readouterr()
        return main.dispatch([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture
def refusal(command):
    """Runs a command that must fail with one line and no output, and returns that line."""

    def run(*arguments):
        status, out, err = command(*arguments)
        assert status in (1, 2) and not out
        (line,) = (line for line in err.splitlines() if line.startswith("anon-jax: error:"))
        assert err.endswith(line + "\n")
        return line

    return run
