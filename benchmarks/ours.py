"""anon_jax at its default settings. As on the peers' side, a trainer is imported only to train."""

import jax
import numpy as np

from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.models import costs, hf_import
from anon_jax.models.sharding import MeshShape
from anon_jax.tokens.packing import common_length
from benchmarks.work import Result, Round, Text, Work

_compiling: list[float] = []


def _listen(event: str, duration_secs: float, **_: str | int) -> None:
    if event.endswith("backend_compile_duration"):
        _compiling.append(duration_secs)


jax.monitoring.register_event_duration_secs_listener(_listen)


def compile_seconds() -> float:
    return sum(_compiling)


def device_peak() -> int:
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def rewrite(job: Work) -> Round:
    model = load(job)
    spec, weight_bytes = model.model.spec, sum(weight.nbytes for weight in model.model.weights.values())

    def run(texts: list[Text]) -> Result:
        replies = model.generate([t.prompt for t in texts], max_new_tokens=[t.limit for t in texts])
        new = [len(reply.tokens) for reply in replies]
        prompts = [model.tokenizer.encode(text.prompt) for text in texts]
        whole = np.array(list(map(len, prompts))) + new
        shared = common_length(min(prompts), max(prompts)) * (len(prompts) - 1)
        flops = costs.flops(spec, whole.sum() - shared, sum(new), (whole**2).sum() // 2)
        read = weight_bytes * (1 + max(reply.passes for reply in replies))
        return Result(sum(new), tuple(reply.text for reply in replies), flops, read)

    return run


def score(job: Work) -> Round:
    model = load(job)

    def run(texts: list[Text]) -> Result:
        scores = model.score([text.prompt for text in texts], [text.options for text in texts])
        chosen = tuple(text.options[found.argmax()] for text, found in zip(texts, scores, strict=True))
        prompts = [model.tokenizer.encode(text.prompt) for text in texts]
        ending = model.tokenizer.encode_continuation
        scored = sum(len(ending(text.prompt, option)) for text in texts for option in text.options)
        read = sum(map(len, prompts)) + scored
        shared = common_length(min(prompts), max(prompts)) * (len(prompts) - 1)
        pairs = sum(len(prompt) ** 2 for prompt in prompts) // 2
        return Result(read, chosen, costs.flops(model.model.spec, read - shared, scored, pairs))

    return run


def sft(job: Work) -> Round:
    from benchmarks import our_trainers

    return our_trainers.sft(job)


def grpo(job: Work) -> Round:
    from benchmarks import our_trainers

    return our_trainers.grpo(job)


def dp(job: Work, private: bool = True) -> Round:
    from benchmarks import our_trainers

    return our_trainers.dp(job, private)


def load(job: Work) -> LocalModel:
    loaded = hf_import.load(job.model, MeshShape().build(jax.devices()[:1]), job.dtype)
    return LocalModel(loaded.model, loaded.tokenizer, Batching() if job.drafts else Batching(draft=0))
