"""Compares a model with transformers on its real weights: token ids, log-probabilities and greedy tokens."""

import argparse
import concurrent.futures
import dataclasses
import multiprocessing
from typing import NamedTuple

import numpy as np

from anon_jax.inference import scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.models import hf_files, hf_import
from anon_jax.models.model import Model
from anon_jax.models.sharding import MeshShape
from anon_jax.tokens.chat import template_options
from anon_jax.tokens.packing import Example

CHAT = [
    {"role": "user", "content": "I take tram 28 up to Graça at 7:45. Where do I live, and how do you know?"}
]
NEW_TOKENS = 8


class Result(NamedTuple):
    prompt: list[int]
    log_probs: np.ndarray  # Of each of the prompt's tokens after the first.
    greedy: list[int] | None


def run_transformers(folder: str, dtype: str) -> Result:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        CHAT, add_generation_prompt=True, return_dict=False, **template_options(tokenizer)
    )
    model, ids = (
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype),
        torch.tensor([prompt]),
    )
    with torch.no_grad():
        log_probs = model(ids).logits[0, :-1].float().log_softmax(-1).gather(1, ids[0, 1:, None])
    greedy = model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False, use_cache=True)[0, len(prompt) :]
    return Result(prompt, log_probs[:, 0].numpy(), greedy.tolist())


def run_ours(folder: str, dtype: str) -> Result:
    """The weights stay in bfloat16, as in their files. Decoding in float32 would hold a second copy."""
    loaded = hf_import.load(folder, MeshShape().build(), "bfloat16")
    model = Model(loaded.model.weights, dataclasses.replace(loaded.model.spec, dtype=dtype))
    prompt, batching = loaded.tokenizer.encode(CHAT), Batching(128, sequences=1)
    (log_probs,) = scorer.score(model, [[Example(prompt[:1], prompt[1:])]], batching)
    if dtype == "float32":
        return Result(list(prompt), log_probs, None)
    (reply,) = LocalModel(model, loaded.tokenizer, batching).generate([CHAT], max_new_tokens=NEW_TOKENS)
    return Result(list(prompt), log_probs, list(reply.tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="A model whose files are in bfloat16.")
    folder = str(hf_files.locate(parser.parse_args().model))
    spawn = multiprocessing.get_context("spawn")
    # Each run has a process of its own, so that only one copy of the weights is in memory.
    with concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        expected = pool.submit(run_transformers, folder, "float32").result()
        print(f"Against transformers in float32, on a prompt of {len(expected.prompt)} tokens:", flush=True)
        for name, run, dtype in [
            ("ours", run_ours, "float32"),
            ("ours", run_ours, "bfloat16"),
            ("transformers", run_transformers, "bfloat16"),
        ]:
            result = pool.submit(run, folder, dtype).result()
            if result.prompt != expected.prompt:
                raise SystemExit(f"the token ids differ:\n{result.prompt}\n{expected.prompt}")
            errors = np.abs(result.log_probs - expected.log_probs)
            line = f"{name}, {dtype}: same ids; log-probabilities off by {errors.mean():.2g} on average"
            line += f" and {errors.max():.2g} at most"
            if result.greedy:
                line += f"; greedy tokens {'the same' if result.greedy == expected.greedy else 'differ'}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
