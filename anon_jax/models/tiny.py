"""A tiny random Llama with a tokenizer of its own, for runs that must download nothing."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tokenizers
import transformers

from anon_jax.models import families
from anon_jax.models.hf_import import Pretrained
from anon_jax.models.model import Model, layout
from anon_jax.models.sharding import AnyMesh
from anon_jax.models.spec import Spec
from anon_jax.runtime import hosts
from anon_jax.tokens.chat import ChatTokenizer

_TEMPLATE = (
    "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
CONFIG: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 1024,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
    "bos_token_id": None,
}


def train_tokenizer(texts: Iterable[str], vocab: int) -> Any:
    """A byte-level BPE, so that it can spell any text."""
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, vocab, special_tokens=["<|end|>", "<|turn|>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(bpe.to_str()),
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=_TEMPLATE,
    )


def random_model(texts: Iterable[str], mesh: AnyMesh, seed: int) -> Pretrained:
    tokenizer = train_tokenizer(texts, vocab=CONFIG["vocab_size"])
    config = CONFIG | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    spec, rng = Spec(families.architecture(config), mesh), np.random.default_rng(seed)
    weights = {}
    for name, param in layout(spec).items():
        values = np.ones(param.shape) if "norm" in name else rng.normal(0, 0.05, param.shape)
        weights[name] = hosts.put(values.astype(np.float32), param.sharding)
    return Pretrained(Model(weights, spec), ChatTokenizer(tokenizer), config, base="")
