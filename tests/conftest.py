"""Tests run on four CPU devices, and never look for an accelerator or a cluster."""

import os
import tempfile

_compiled = tempfile.TemporaryDirectory(prefix="anon_jax-xla-")
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="4",
    JAX_COMPILATION_CACHE_DIR=_compiled.name,
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
    HF_HUB_DISABLE_TELEMETRY="1",
    TRANSFORMERS_VERBOSITY="error",
)

import pytest  # noqa: E402


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny random Llama that transformers wrote. Its pad token is its end token."""
    from tests import support

    return support.save_llama(tmp_path_factory.mktemp("llama"))
