"""The GPU script's jobs. Each runs in a process of its own, and returns its lines of the report."""

import dataclasses
import functools
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from anon_jax.datasets.corpus import markup
from anon_jax.inference import sampler, scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import attention, devices, families, grouped, hf_export, tiny
from anon_jax.models.architecture import Lora
from anon_jax.models.hf_import import Pretrained
from anon_jax.models.model import Model, layout
from anon_jax.models.sharding import MeshShape
from anon_jax.models.spec import Spec
from anon_jax.tokens import packing
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import loop, sft
from anon_jax.training.optimizer import Optimization
from benchmarks import work
from benchmarks.work import Line, Text

_KEYS: tuple[str, ...] = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
)
_KEYS += ("num_key_value_heads", "head_dim", "tie_word_embeddings")
SHAPES = {  # As Llamas: Qwen's three bias vectors a layer are left out. Each outgrows the tokenizer.
    "tiny": (2048, 64, 128, 2, 4, 2, 16, True),
    "Qwen2.5-1.5B": (151936, 1536, 8960, 28, 12, 2, 128, True),
    "Llama-3.1-8B": (128256, 4096, 14336, 32, 32, 8, 128, False),
}


def build(shape: str, dtype: str = "bfloat16") -> Pretrained:
    mesh = MeshShape(1, 1, 1).build(jax.devices()[:1])
    small = tiny.random_model([entry.text for entry in markup.entries()], mesh, 0)
    config = small.config | dict(zip(_KEYS, SHAPES[shape], strict=True))
    arch = families.architecture(config)
    spec = Spec(arch, mesh, dtype, attention=attention.choose("auto", mesh, dtype, arch.head_dim))
    weights = {
        name: jax.device_put(_values(jax.random.key(i), param.shape, dtype), param.sharding)
        for i, (name, param) in enumerate(layout(spec).items())
    }
    return dataclasses.replace(small, model=Model(weights, spec), config=config)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _values(key: jax.Array, shape: tuple[int, ...], dtype: str) -> jax.Array:
    return (0.02 * jax.random.normal(key, shape) + (len(shape) == 1)).astype(dtype)


def _tokens(count: int, length: int) -> list[tuple[int, ...]]:
    return [tuple(row) for row in np.random.default_rng(0).integers(1, 1000, (count, length)).tolist()]


def checks(shape: str) -> list[Line]:
    """Heads of 256, as in Gemma and Qwen3.5, take another of cuDNN's kernels."""
    *_, heads, kv_heads, size, _ = SHAPES[shape]
    return [*(check_attention(heads, kv_heads, n) for n in (size, 256)), check_experts(), check_drafting()]


def check_attention(heads: int, kv_heads: int, size: int) -> Line:
    """The fused kernel against the plain one on a packed row: the output and all three gradients."""
    mesh = MeshShape(1, 1, 1).build(jax.devices()[:1])
    kernel, prompt = attention.choose("auto", mesh, "bfloat16", size), _tokens(1, 100)[0]
    rows = packing.pack([[packing.Example(prompt, t) for t in _tokens(8, 45)]], 512)[0].rows
    rng = np.random.default_rng(0)
    q, k, v, slope = (
        jnp.asarray(rng.normal(size=(1, h, 512, size))) for h in (heads, kv_heads, kv_heads, heads)
    )
    results = []
    for run in (functools.partial(attention.attend, kernel, mesh), attention.plain):
        masked = jax.jit(lambda q, k, v, run=run: run(q, k, v, scorer.ancestors(rows)))
        out, pullback = jax.vjp(masked, q, k.astype("bfloat16"), v.astype("bfloat16"))
        results.append([np.float32(x) for x in (out, *pullback(slope))])
    return _agreement(f"{kernel} attention, heads of {size}", *results)


def check_experts() -> Line:
    """The GPU's grouped product against each row's own: the output and both gradients."""
    rng, sizes = np.random.default_rng(0), np.array([0, 300, 17, 0, 64, 1, 2, 128])
    x, weight, slope = (jnp.asarray(rng.normal(size=s)) for s in [(512, 64), (8, 32, 64), (512, 32)])

    def ours(x: jax.Array, weight: jax.Array) -> jax.Array:
        return grouped.product(x, weight, jnp.asarray(sizes), "bfloat16", "cuda")

    def each(x: jax.Array, weight: jax.Array) -> jax.Array:
        return (x[:, None] * weight[np.repeat(range(8), sizes)]).sum(-1)

    results = (jax.vjp(jax.jit(run), x, weight) for run in (ours, each))
    return _agreement("the experts' product", *([out, *pullback(slope)] for out, pullback in results))


def _agreement(name: str, ours: list[Any], expected: list[Any]) -> Line:
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, expected, strict=True)]
    return Line(f"{name}: 1 - relative error", 1 - float(np.max(errors)), 0.98, needs_gpu=False)


def check_drafting() -> Line:
    model, prompts = build("tiny", "float32").model, _tokens(8, 20)
    runs = [
        [
            group[0].tokens
            for sampling in (Sampling(), Sampling(0.05))
            for group in sampler.sample(model, prompts, [24] * 8, sampling, (), Batching(draft=draft))
        ]
        for draft in (0, 7)
    ]
    same = statistics.mean(a == b for a, b in zip(*runs, strict=True))
    return Line("samples unchanged by drafting", same, 1.0, needs_gpu=False)


def speed(shape: str) -> list[Line]:
    """Shares of the maker's stated peaks. On a device that has none listed, they are not a number."""
    model = build(shape).model
    flops, bandwidth = devices.peaks(model.spec.mesh) or (float("nan"), float("nan"))
    rate, read = _training_flops(model), _decoding_bytes(model)
    return [
        Line(f"{shape}: LoRA SFT utilisation ({rate / 1e12:.3g} TFLOP/s)", rate / flops, 0.4),
        Line(f"{shape}: decoding bandwidth share ({read / 1e9:.3g} GB/s)", read / bandwidth, 0.6),
    ]


def _training_flops(model: Model) -> float:
    examples = [packing.Example(row[:256], row[256:]) for row in _tokens(16, 513)]
    batches = sft.batches(Mixture([examples]), 16, Batching(2048, rows=2))
    with tempfile.TemporaryDirectory() as folder:
        loop.train(model.with_lora(Lora(), 0), batches, Optimization(steps=14), epath.Path(folder))
        return json.loads((Path(folder) / "metrics.jsonl").read_text().splitlines()[-2])["tflops"] * 1e12


def _decoding_bytes(model: Model) -> float:
    """Weights read a second by 8 sequences without drafts. Subtracting a shorter run removes the prefill."""
    times = []
    for limit in (16, 16, 96):
        times.append(time.perf_counter())
        sampler.sample(model, _tokens(8, 24), [limit] * 8, Sampling(), (), Batching(256, draft=0))
    _, short, long = (b - a for a, b in itertools.pairwise([*times, time.perf_counter()]))
    unread = 0 if model.spec.arch.tied else model.weights["embed_tokens.weight"].nbytes
    return (sum(weight.nbytes for weight in model.weights.values()) - unread) * 80 / (long - short)


def save(shape: str, tokens: int, folder: Path) -> list[Line]:
    """The model and texts that both sides read. DP-SGD's texts have one length, so it compiles one step."""
    built = build(shape)
    hf_export.save(built, epath.Path(folder / "model"))
    hf, instruction = built.tokenizer.hf, {"role": "system", "content": "Hide who wrote this text."}
    encoded = [hf.encode(entry.text) for entry in markup.entries()]
    lengths = [tokens * quarters // 4 for quarters in (4, 4, 3, 3, 2, 2, 1, 1)] * 8
    chat = [
        Text([instruction, {"role": "user", "content": hf.decode(cut)}], hf.decode(cut), len(cut))
        for cut in (ids[:length] for ids, length in zip(encoded, lengths, strict=False))
    ]
    half = tokens // 2
    plain = (Text("Text:\n", hf.decode(ids[:half]), half) for ids in encoded if len(ids) >= half)
    texts = {"chat": chat, "plain": list(itertools.islice(itertools.cycle(plain), 2 * work.DP_BATCH))}
    (folder / "texts.json").write_text(json.dumps(texts))
    return []
