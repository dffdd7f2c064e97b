"""An anonymizer with no labels: SmolLM2-135M learns from the default anonymizer's edits of any text.

For your own text: --config.teach.data=mine.csv --config.stages=teach,sft,export
"""

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config("teach", "sft", "evaluate", "export")
    config.model.dtype = "bfloat16"
    config.batching.sequences = 24
    config.anonymizer.piece_words = 20
    config.teach.update(
        data=("reddit", "synthpai", "builtin"), method="evidence", tagger="dslim/bert-base-NER"
    )
    config.teach.update(limit=600, in_pieces=True, labelled=False)
    config.sft.update(data=("teach",), steps=300, batch_size=12, learning_rate=1e-3, validate_every=0)
    config.evaluate.update(data=("reddit", "synthpai"), limit=150, attributes=base.ATTACKED)
    config.evaluate.methods = ("sft", "checked rewriter=sft")
    return config
