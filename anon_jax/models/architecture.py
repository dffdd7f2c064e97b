"""What a decoder looks like, read from a Hugging Face `config.json`."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import transformers

from anon_jax.errors import UserError, require, require_choice

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


@dataclasses.dataclass(frozen=True)
class Rope:
    """Rotary embedding. The other fields scale the frequencies for types `linear` and `llama3`."""

    rope_type: str
    rope_theta: float
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocab: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    norm_eps: float
    rope: Rope
    tied: bool
    attention_bias: bool
    mlp_bias: bool

    @classmethod
    def from_config(cls, raw: Mapping[str, Any]) -> "Architecture":
        require_choice("architecture", str(raw.get("model_type")), ["llama"])
        try:
            config = transformers.AutoConfig.for_model(**copy.deepcopy(raw))  # Reads both RoPE spellings.
        except Exception as error:  # Its validators share no narrower base class.
            raise UserError(f"the model's config.json is not valid: {error}") from error
        require_choice("activation", config.hidden_act, ["silu"])
        require("quantization_config" not in raw, "quantized weights are not supported")
        rope = config.rope_parameters
        require_choice("RoPE type", rope["rope_type"], ["default", "linear", "llama3"])
        return cls(
            vocab=config.vocab_size,
            width=config.hidden_size,
            mlp_width=config.intermediate_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_dim=config.head_dim,
            context=config.max_position_embeddings,
            norm_eps=config.rms_norm_eps,
            rope=Rope(**{f.name: rope[f.name] for f in dataclasses.fields(Rope) if f.name in rope}),
            tied=config.tie_word_embeddings,
            attention_bias=config.attention_bias,
            mlp_bias=config.mlp_bias,
        )


@dataclasses.dataclass(frozen=True)
class Lora:
    """A low-rank adapter: W x + (alpha / rank) B A x. Rank 0 means none, so all weights are trained."""

    rank: int = 16
    alpha: float = 32.0
    targets: tuple[str, ...] = PROJECTIONS

    def __post_init__(self) -> None:
        require(self.rank >= 0 and self.alpha > 0, "rank must be 0 or more, and alpha above 0")
        require(self.targets, "targets must name at least one projection")
        for target in self.targets:
            require_choice("LoRA target", target, PROJECTIONS)
        object.__setattr__(self, "targets", tuple(name for name in PROJECTIONS if name in self.targets))


NO_LORA = Lora(rank=0)
