"""Next-token accuracy on real text, of a model that was fine-tuned on synthetic text."""

from collections.abc import Sequence

import jax
import numpy as np
from etils import epath

from anon_jax.inference import scorer
from anon_jax.inference.local import LocalModel
from anon_jax.models import sharding
from anon_jax.models.architecture import Lora
from anon_jax.models.model import Model
from anon_jax.runtime import hosts
from anon_jax.synthesis.generator import Generator
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example, Rows
from anon_jax.training import loop, sft
from anon_jax.training.optimizer import Optimization


def accuracy(
    base: LocalModel,
    texts: Sequence[str],
    real: Sequence[str],
    settings: Optimization,
    most_tokens: int,
    folder: epath.Path,
) -> float:
    """With no `texts`, that of the model as it is."""
    plain = Generator((), (), most_tokens)

    def examples(some: Sequence[str]) -> list[Example]:
        return [plain.example(base.tokenizer, {}, text) for text in some if text.strip()]

    model, mesh = base.model.with_lora(Lora(8, 16.0), 0), base.model.spec.mesh
    if taught := examples(texts):
        model = loop.train(
            model, sft.batches(Mixture([taught]), settings.batch_size, base.batching), settings, folder
        )
    hits = []
    for packed in base.batching.pack([[example] for example in examples(real)], mesh):
        hits.append(hosts.fetch(_hits(model, sharding.shard_batch(packed.rows, mesh)))[packed.rows.mask])
    return float(np.concatenate(hits).mean())


@jax.jit
def _hits(model: Model, rows: Rows) -> jax.Array:
    decoder = model.decoder()
    likeliest = decoder.logits(scorer.run_rows(decoder, rows)[0]).argmax(-1)
    nodes = jax.numpy.take_along_axis(rows.predictors, rows.source, 1)
    return jax.numpy.take_along_axis(likeliest, nodes, 1) == rows.target
