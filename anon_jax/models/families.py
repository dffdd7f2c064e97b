"""The model families: how each differs from Llama, and how its `config.json` says so."""

import copy
import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from anon_jax.errors import UserError, require, require_choice
from anon_jax.models.architecture import Architecture, DeltaShape, ExpertShape, Layer, Rope
from anon_jax.models.layers import ACTIVATIONS


class Family(NamedTuple):
    """Its functions read transformers' config."""

    hf_class: str
    traits: Callable[[Any], dict[str, Any]]  # Fields of `Architecture`.
    layer_traits: Callable[[Any, int], dict[str, Any]] = lambda config, index: {}  # Fields of one `Layer`.


def _biases(config: Any) -> dict[str, Any]:
    return {"qkv_bias": config.attention_bias, "output_bias": config.attention_bias}


def _llama(config: Any) -> dict[str, Any]:
    return _biases(config) | {"mlp_bias": config.mlp_bias}


def _unwindowed_layer(config: Any, index: int) -> dict[str, Any]:
    """transformers ignores a `sliding_window` in this family's config."""
    return {"window": 0}


def _smollm3_layer(config: Any, index: int) -> dict[str, Any]:
    """Despite its name, `no_rope_layers` holds 1 for a layer that has RoPE."""
    return {} if config.no_rope_layers[index] else {"rope": None}


def _granite(config: Any) -> dict[str, Any]:
    return _llama(config) | {
        "embedding_scale": config.embedding_multiplier,
        "query_scale": config.attention_multiplier * _head_dim(config) ** 0.5,
        "residual_scale": config.residual_multiplier,
        "logit_scale": 1 / config.logits_scaling,
    }


def _qwen3(config: Any) -> dict[str, Any]:
    return _biases(config) | {"qk_norm": True}


def _qwen3_moe_layer(config: Any, index: int) -> dict[str, Any]:
    if index in config.mlp_only_layers or (index + 1) % config.decoder_sparse_step or not config.num_experts:
        return {}
    experts = ExpertShape(
        config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size, config.norm_topk_prob
    )
    return {"experts": experts}


def _gemma3(config: Any) -> dict[str, Any]:
    for option in ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention"):
        require(not getattr(config, option), f"the model uses {option}, which is not supported")
    return _qwen3(config) | {
        "norm_offset": 1.0,
        "output_norms": True,
        "embedding_scale": config.hidden_size**0.5,
        "query_scale": (config.head_dim / config.query_pre_attn_scalar) ** 0.5,
    }


FAMILIES = {
    "llama": Family("LlamaForCausalLM", _llama, _unwindowed_layer),
    "smollm3": Family("SmolLM3ForCausalLM", _llama, _smollm3_layer),
    "granite": Family("GraniteForCausalLM", _granite, _unwindowed_layer),
    "mistral": Family("MistralForCausalLM", lambda config: {}),
    "qwen2": Family("Qwen2ForCausalLM", lambda config: {"qkv_bias": True}),
    "qwen3": Family("Qwen3ForCausalLM", _qwen3),
    "qwen3_moe": Family("Qwen3MoeForCausalLM", _qwen3, _qwen3_moe_layer),
    "qwen3_5_text": Family(
        "Qwen3_5ForCausalLM", lambda config: _qwen3(config) | {"norm_offset": 1.0, "gated_attention": True}
    ),
    "gemma3_text": Family("Gemma3ForCausalLM", _gemma3),
}
# Models that also see images. Only the language model inside is used.
NESTED = {"gemma3": "gemma3_text", "mistral3": "mistral", "qwen3_5": "qwen3_5_text"}

# What we read from a config.json of these kinds, with its type.
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
_COMMON = dict.fromkeys([*_SIZES, "max_position_embeddings"], int) | {"hidden_act": str}
_ENCODER = _COMMON | {
    "architectures": list,
    "layer_norm_eps": float,
    "pad_token_id": int,
    "type_vocab_size": int,
}
_LLAMA = _COMMON | {"num_key_value_heads": int, "rms_norm_eps": float, "rope_theta": int}
_LLAMA |= dict.fromkeys(["attention_bias", "mlp_bias", "tie_word_embeddings"], bool)
_FIELDS = {"bert": _ENCODER, "roberta": _ENCODER, "llama": _LLAMA}
_INTERPRETED = ("rope_scaling", "rope_parameters", "partial_rotary_factor", "num_labels", "layer_types")


def text_config(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The `config.json` of the language model alone."""
    kind = str(raw.get("model_type"))
    require_choice("architecture", kind, [*FAMILIES, *NESTED])
    require("quantization_config" not in raw, "quantized weights are not supported")
    if kind in NESTED:
        require(isinstance(raw.get("text_config"), dict), "the model's config.json has no text_config")
        outer = {key: raw[key] for key in ("tie_word_embeddings", "eos_token_id") if raw.get(key) is not None}
        return text_config({"model_type": NESTED[kind]} | raw["text_config"] | outer)
    return dict(raw) | {"architectures": [FAMILIES[kind].hf_class]}


def parse(raw: Mapping[str, Any]) -> Any:
    """transformers' own reading, which fills in the family's defaults and takes both RoPE spellings.

    Importing it takes seconds, so a config that leaves it nothing to do is taken as it stands.
    """
    fields = _FIELDS.get(str(raw.get("model_type")), {})
    is_whole = fields and all(type(raw.get(name)) is kind for name, kind in fields.items())
    if is_whole and not any(map(raw.get, _INTERPRETED)):
        labels = raw.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
        rope = {"rope_theta": raw.get("rope_theta"), "rope_type": "default"}
        filled = {"id2label": {int(i): label for i, label in labels.items()}, "rope_parameters": rope}
        return types.SimpleNamespace(**{**raw, **filled})
    import transformers

    try:
        return transformers.AutoConfig.for_model(**copy.deepcopy(raw))
    except Exception as error:  # Its validators share no narrower base class.
        raise UserError(f"the model's config.json is not valid: {error}") from error


def architecture(raw: Mapping[str, Any]) -> Architecture:
    config = parse(text_config(raw))
    family = FAMILIES[config.model_type]
    activation = getattr(config, "hidden_activation", None) or config.hidden_act
    require_choice("activation", activation, ACTIVATIONS)
    return Architecture(
        vocab=config.vocab_size,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        layers=tuple(_layer(family, config, index) for index in range(config.num_hidden_layers)),
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_dim=_head_dim(config),
        context=config.max_position_embeddings,
        norm_eps=config.rms_norm_eps,
        tied=config.tie_word_embeddings,
        activation=activation,
        **family.traits(config),
    )


def _head_dim(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _layer(family: Family, config: Any, index: int) -> Layer:
    """What the keys common to all families say, and then the family's own."""
    window = getattr(config, "sliding_window", None) or 0
    kinds = getattr(config, "layer_types", None)
    kind = kinds[index] if kinds else "sliding_attention" if window else "full_attention"
    require_choice("kind of layer", kind, ["full_attention", "sliding_attention", "linear_attention"])
    rope = config.rope_parameters.get(kind, config.rope_parameters)
    require_choice("RoPE type", rope["rope_type"], ["default", "linear", "llama3"])
    layer = Layer(
        Rope(**{field.name: rope[field.name] for field in dataclasses.fields(Rope) if field.name in rope}),
        window if kind == "sliding_attention" else 0,
        _delta(config) if kind == "linear_attention" else None,
    )
    return dataclasses.replace(layer, **family.layer_traits(config, index))


def _delta(config: Any) -> DeltaShape:
    return DeltaShape(
        key_heads=config.linear_num_key_heads,
        key_dim=config.linear_key_head_dim,
        heads=config.linear_num_value_heads,
        value_dim=config.linear_value_head_dim,
        kernel=config.linear_conv_kernel_dim,
    )


def exported_config(raw: Mapping[str, Any]) -> dict[str, Any]:
    """RoPE in both spellings: transformers 4 ignores `rope_parameters`, and would use a base of 10,000."""
    config = text_config(raw)
    parsed = parse(config)
    ropes = parsed.rope_parameters
    rope = ropes.get("full_attention", ropes)
    config |= {"rope_parameters": ropes, "rope_theta": rope["rope_theta"]}
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    if "sliding_attention" in ropes:
        config["rope_local_base_freq"] = ropes["sliding_attention"]["rope_theta"]
    if "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    return config | {"tie_word_embeddings": parsed.tie_word_embeddings}
