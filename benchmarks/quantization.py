"""A model's perplexity on our own documents and its peak memory, with weights in bfloat16 or in 8 bits."""

import argparse
import json
from pathlib import Path

import numpy as np

from anon_jax.inference import scorer
from anon_jax.inference.batching import Batching
from anon_jax.models import hf_import
from anon_jax.models.sharding import MeshShape
from anon_jax.tokens.packing import Example
from benchmarks.contender import peak_resident

DOCUMENTS = Path(__file__).with_name("data") / "documents.jsonl"
WINDOW = 256  # Tokens.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm3-3b")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--windows", type=int, default=3, help=f"Of {WINDOW} tokens, each scored alone.")
    flags = parser.parse_args()
    loaded = hf_import.load(flags.model, MeshShape().build(), "bfloat16", int8=flags.int8)
    texts = [json.loads(line)["text"] for line in DOCUMENTS.read_text(encoding="utf-8").splitlines()]
    ids = loaded.tokenizer.encode("\n\n".join(texts))
    starts = range(0, len(ids) - WINDOW, WINDOW)[: flags.windows]
    groups = [[Example(ids[i : i + 1], ids[i + 1 : i + 1 + WINDOW])] for i in starts]
    log_probs = np.concatenate(scorer.score(loaded.model, groups, Batching(WINDOW)))
    weights = sum(weight.nbytes for weight in loaded.model.weights.values())
    print(f"perplexity {np.exp(-log_probs.mean()):.3f} on {len(log_probs)} tokens")
    print(f"weights {weights / 1e9:.2f} GB, peak {peak_resident() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
