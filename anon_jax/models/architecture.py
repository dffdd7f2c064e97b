"""What a decoder looks like. `families.py` reads one from a Hugging Face `config.json`."""

import dataclasses

from anon_jax.errors import require, require_choice

_ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
_MLP = ("gate_proj", "up_proj", "down_proj")
_DELTA_NET = ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj")
PROJECTIONS = _ATTENTION + _MLP + _DELTA_NET


@dataclasses.dataclass(frozen=True)
class Rope:
    """Rotary embedding. The fields from `factor` on scale the frequencies for types `linear` and `llama3`."""

    rope_type: str
    rope_theta: float
    partial_rotary_factor: float = 1.0  # The share of a head that rotates.
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


@dataclasses.dataclass(frozen=True)
class DeltaShape:
    key_heads: int
    key_dim: int
    heads: int
    value_dim: int
    kernel: int  # Tokens in the causal convolution.

    @property
    def channels(self) -> int:
        """Of the queries, keys and values together."""
        return 2 * self.key_heads * self.key_dim + self.heads * self.value_dim


@dataclasses.dataclass(frozen=True)
class ExpertShape:
    count: int
    chosen: int  # For each token.
    width: int
    renormalize: bool  # The chosen experts' shares sum to 1.


@dataclasses.dataclass(frozen=True)
class Layer:
    rope: Rope | None  # Without it, attention is told no positions.
    window: int = 0  # A token sees this many, itself included. 0 is all.
    delta: DeltaShape | None = None  # In place of attention.
    experts: ExpertShape | None = None  # In place of the MLP.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The defaults are Llama's."""

    vocab: int
    width: int
    mlp_width: int
    layers: tuple[Layer, ...] = dataclasses.field(hash=False)  # Specs are hashed often, and these are many.
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    norm_eps: float
    tied: bool
    activation: str = "silu"
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False  # Of each head, before it rotates.
    norm_offset: float = 0.0  # A norm scales by this plus its weight.
    output_norms: bool = False  # Attention and the MLP are each followed by a norm too.
    embedding_scale: float = 1.0
    query_scale: float = 1.0  # Beside 1 / sqrt(head_dim).
    residual_scale: float = 1.0  # Of what attention and the MLP add to the residual stream.
    logit_scale: float = 1.0
    gated_attention: bool = False  # `q_proj` also gives a sigmoid gate on each head's output.

    @property
    def projections(self) -> tuple[str, ...]:
        """Those that take an adapter. In a mixture of experts, only attention's do."""
        has_delta = any(layer.delta for layer in self.layers)
        has_experts = any(layer.experts for layer in self.layers)
        return _ATTENTION + (() if has_experts else _MLP) + (_DELTA_NET if has_delta else ())


@dataclasses.dataclass(frozen=True)
class Lora:
    """A low-rank adapter: W x + (alpha / rank) B A x. Rank 0 means none, so all weights are trained."""

    rank: int = 16  # 0 trains all weights.
    alpha: float = 32.0  # The update is scaled by alpha / rank.
    targets: tuple[str, ...] = PROJECTIONS  # The projections that get an adapter.

    def __post_init__(self) -> None:
        require(self.rank >= 0 and self.alpha > 0, "rank must be 0 or more, and alpha above 0")
        require(self.targets, "targets must name at least one projection")
        for target in self.targets:
            require_choice("LoRA target", target, PROJECTIONS)
        object.__setattr__(self, "targets", tuple(name for name in PROJECTIONS if name in self.targets))

    def within(self, arch: Architecture) -> "Lora":
        """Without the targets that this model lacks."""
        if not self.rank:
            return NO_LORA
        targets = tuple(name for name in self.targets if name in arch.projections)
        require(targets, f"this model takes LoRA only on {', '.join(arch.projections)}")
        return dataclasses.replace(self, targets=targets)


NO_LORA = Lora(rank=0)
