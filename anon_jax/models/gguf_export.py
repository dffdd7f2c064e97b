"""Writes a model, with its adapters merged, as the one file that llama.cpp and Ollama load."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType, LlamaFileType

from anon_jax.errors import require
from anon_jax.models import families, gguf_vocab, hf_export, hf_import, layers
from anon_jax.models.architecture import Architecture, Layer, Rope
from anon_jax.tokens.chat import ChatTokenizer

DTYPES = {
    "float16": (GGMLQuantizationType.F16, LlamaFileType.MOSTLY_F16),
    "q8_0": (GGMLQuantizationType.Q8_0, LlamaFileType.MOSTLY_Q8_0),
    "bfloat16": (GGMLQuantizationType.BF16, LlamaFileType.MOSTLY_BF16),
    "float32": (GGMLQuantizationType.F32, LlamaFileType.ALL_F32),
}
_FAMILIES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "granite": gguf.MODEL_ARCH.GRANITE,
}
_ROPE_FACTORS = "rope_freqs.weight"


def check(stored: hf_import.StoredModel) -> None:
    """Refuses a model that llama.cpp would compute differently."""
    family, arch = _family(stored), stored.arch
    require(
        family in _FAMILIES, f"cannot write GGUF for the family {family}, only for {', '.join(_FAMILIES)}"
    )
    has_biases = arch.qkv_bias or arch.output_bias or arch.mlp_bias
    require(arch.activation == "silu" and not has_biases, "GGUF export needs a model with SiLU and no biases")
    rope = arch.layers[0].rope
    require(rope and rope.partial_rotary_factor == 1, "GGUF export needs RoPE over the whole of each head")
    # llama.cpp's SmolLM3 always leaves RoPE out of every fourth layer, and cannot scale it.
    is_smollm3 = family == "smollm3"
    expected = tuple(Layer(None if is_smollm3 and i % 4 == 3 else rope) for i in range(len(arch.layers)))
    require(
        arch.layers == expected and not (is_smollm3 and _rope(arch).rope_type != "default"),
        f"cannot write GGUF: this model's RoPE or windows are not those of llama.cpp's {family}",
    )


def write(
    path: Path,
    stored: hf_import.StoredModel,
    tokenizer: ChatTokenizer,
    dtype: str,
    notes: Mapping[str, str],
    greedy: bool,
) -> None:
    """Holds one tensor at a time. `notes` are further metadata; `greedy` makes temperature 0 the default."""
    family, arch = _family(stored), stored.arch
    matrix_type, file_type = DTYPES[dtype]
    names = gguf.get_tensor_name_map(_FAMILIES[family], len(arch.layers))
    shapes = hf_import.shapes(arch)
    types = {name: _stored_type(shape, matrix_type) for name, shape in shapes.items()}
    with contextlib.closing(gguf.GGUFWriter(path, family)) as writer:
        writer.add_file_type(file_type)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_architecture(writer, family, arch)
        gguf_vocab.add_vocabulary(writer, tokenizer, arch.vocab)
        for key, text in notes.items():
            writer.add_string(key, text)
        if greedy:
            writer.add_sampling_temp(0.0)

        # The header lists every tensor, in the order of the data.
        factors = _rope_factors(arch)
        if factors is not None:
            writer.add_tensor_info(_ROPE_FACTORS, factors.shape, factors.dtype, factors.nbytes)
        for name, shape in shapes.items():
            size = int(np.prod(gguf.quant_shape_to_byte_shape(shape, types[name])))
            key = names[hf_export.hf_name(name).removesuffix(".weight")] + ".weight"
            writer.add_tensor_info(key, shape, np.dtype(np.float32), size, types[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        if factors is not None:
            writer.write_tensor_data(factors)
        for name in shapes:
            writer.write_tensor_data(gguf.quantize(_weight(stored, name), types[name]))


def _family(stored: hf_import.StoredModel) -> str:
    return families.text_config(stored.config)["model_type"]


def _rope(arch: Architecture) -> Rope:
    return next(layer.rope for layer in arch.layers if layer.rope)


def _add_architecture(writer: gguf.GGUFWriter, family: str, arch: Architecture) -> None:
    writer.add_vocab_size(arch.vocab)
    writer.add_context_length(arch.context)
    writer.add_block_count(len(arch.layers))
    writer.add_embedding_length(arch.width)
    writer.add_feed_forward_length(arch.mlp_width)
    writer.add_head_count(arch.heads)
    writer.add_head_count_kv(arch.kv_heads)
    writer.add_key_length(arch.head_dim)
    writer.add_value_length(arch.head_dim)
    writer.add_layer_norm_rms_eps(arch.norm_eps)
    writer.add_rope_dimension_count(arch.head_dim)
    writer.add_rope_freq_base(_rope(arch).rope_theta)
    if family == "granite":
        writer.add_embedding_scale(arch.embedding_scale)
        writer.add_attention_scale(arch.query_scale / arch.head_dim**0.5)
        writer.add_residual_scale(arch.residual_scale)
        writer.add_logit_scale(1 / arch.logit_scale)  # llama.cpp divides by it.


def _rope_factors(arch: Architecture) -> np.ndarray | None:
    """What llama.cpp divides each frequency by, if RoPE is scaled."""
    rope = _rope(arch)
    if rope.rope_type == "default":
        return None
    unscaled = dataclasses.replace(rope, rope_type="default")
    return layers.rope_frequencies(unscaled, arch.head_dim) / layers.rope_frequencies(rope, arch.head_dim)


def _stored_type(shape: tuple[int, ...], matrix_type: GGMLQuantizationType) -> GGMLQuantizationType:
    """Norms stay float32, and rows that do not divide into blocks take 16 bits."""
    if len(shape) == 1:
        return GGMLQuantizationType.F32
    block, _ = gguf.GGML_QUANT_SIZES[matrix_type]
    return GGMLQuantizationType.F16 if shape[-1] % block else matrix_type


def _weight(stored: hf_import.StoredModel, name: str) -> np.ndarray:
    weight = stored.merged_weight(name).astype(np.float32, copy=False)
    if not name.endswith(("q_proj.weight", "k_proj.weight")):
        return weight
    # Our RoPE turns a head's first half with its second. llama.cpp turns neighbours.
    halves = weight.reshape(-1, 2, stored.arch.head_dim // 2, weight.shape[-1])
    return halves.swapaxes(1, 2).reshape(weight.shape)
