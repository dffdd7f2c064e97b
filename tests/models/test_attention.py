import dataclasses
import functools

import jax
import numpy as np
import pytest

from anon_jax.errors import UserError
from anon_jax.inference import scorer
from anon_jax.models import attention
from anon_jax.models.sharding import MeshShape
from anon_jax.tokens.packing import pack
from tests import support


def values_and_gradients(kernel, length, rows):
    packed = pack(support.random_groups(0, groups=length * rows // 16), length, rows)[0].rows
    rng = np.random.default_rng(0)
    q, k, v, weights = (rng.normal(size=(rows, h, length, 64)).astype(np.float32) for h in (4, 2, 2, 4))
    run = jax.jit(lambda q, k, v: kernel(q, k, v, scorer.ancestors(packed)))
    out, pullback = jax.vjp(run, q, k, v)
    return dict(zip("oqkv", (out, *pullback(weights)), strict=True))


def reference(q, k, v, visible):
    swapped = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(*swapped, mask=visible[:, None]).swapaxes(1, 2)


@pytest.mark.parametrize("kernel", [attention.plain, attention.blocked])
def test_plain_attention_matches_jax(kernel):
    support.assert_trees_close(*(values_and_gradients(f, 640, 1) for f in (kernel, reference)), 1e-4)


def test_splash_matches_plain_on_a_mesh(monkeypatch):
    """In Pallas's interpreter, over three blocks a row."""
    monkeypatch.setitem(attention.KERNELS, "splash", functools.partial(attention.splash, interpret=True))
    splash = functools.partial(attention.attend, "splash", support.mesh(data=2, tensor=2))
    support.assert_trees_close(*(values_and_gradients(f, 384, 4) for f in (splash, attention.plain)), 1e-4)


@dataclasses.dataclass
class Device:
    platform: str
    device_kind: str
    compute_capability: str = ""

    @property
    def devices(self):
        return np.array([self])

    local_devices = devices


@pytest.mark.parametrize(
    ("mesh", "dtype", "expected"),
    [
        (Device("cpu", "cpu"), "bfloat16", "plain"),
        (Device("tpu", "TPU v6 lite"), "bfloat16", "splash"),
        (Device("gpu", "NVIDIA H100 80GB HBM3", "9.0"), "bfloat16", "cudnn"),
        (Device("gpu", "NVIDIA H100 80GB HBM3", "9.0"), "float32", "plain"),
        (Device("gpu", "NVIDIA GeForce RTX 2080", "7.5"), "bfloat16", "plain"),
    ],
)
def test_auto_takes_the_kernel_that_can_run(mesh, dtype, expected):
    assert attention.choose("auto", mesh, dtype, head_dim=128) == expected


@pytest.mark.parametrize(
    ("mesh", "expected"),
    [
        (Device("gpu", "NVIDIA A100", "8.0"), "plain"),
        (Device("gpu", "NVIDIA GH200", "9.0"), "cudnn"),
        (Device("gpu", "NVIDIA B200", "10.0"), "plain"),
        (MeshShape().abstract(1, "NVIDIA A100"), "plain"),
        (MeshShape().abstract(1, "NVIDIA H200"), "cudnn"),
    ],
)
def test_only_hopper_takes_heads_of_256(mesh, expected):
    assert attention.choose("auto", mesh, "bfloat16", head_dim=256) == expected


def test_a_kernel_that_cannot_run_is_refused():
    with pytest.raises(UserError, match="splash attention needs a TPU"):
        attention.choose("splash", support.mesh(), "bfloat16", 64)
