"""The arithmetic that a model needs, for utilisation figures. Padding and recomputation do not count."""

import numpy as np
from jax.sharding import Mesh

from anon_jax.data.packing import Rows
from anon_jax.models.decoder import Spec

# Dense bfloat16 FLOP/s and memory bytes/s of one JAX device, as the makers state them. The first match wins.
_PEAKS = {
    "H100 PCIe": (756e12, 2.0e12),
    "H100 NVL": (835e12, 3.9e12),
    "H100": (989e12, 3.35e12),
    "H200": (989e12, 4.8e12),
    "A100-SXM4-80GB": (312e12, 2.04e12),
    "A100 80GB": (312e12, 1.94e12),
    "A100": (312e12, 1.56e12),
    "TPU v4": (275e12, 1.2e12),
    "TPU v5 lite": (197e12, 0.82e12),
    "TPU v5": (459e12, 2.77e12),
    "TPU v6 lite": (918e12, 1.64e12),
}


def peaks(mesh: Mesh) -> tuple[float, float] | None:
    """FLOP/s and bytes/s of all the devices together, if their kind is known."""
    for kind, (flops, bandwidth) in _PEAKS.items():
        if kind in mesh.devices.flat[0].device_kind:
            return flops * mesh.size, bandwidth * mesh.size
    return None


def flops(spec: Spec, tokens: int, predictions: int, attended: int, backward: bool = False) -> float:
    """For `tokens` through the layers and `predictions` through the head, with `attended` query-key pairs.

    The backward pass repeats a product once for each operand that needs a gradient.
    """
    arch = spec.arch
    q, kv, mlp = arch.heads * arch.head_dim, arch.kv_heads * arch.head_dim, arch.mlp_width
    sizes = {"q": q, "k": kv, "v": kv, "o": q, "gate": mlp, "up": mlp, "down": mlp}
    base = arch.width * (arch.layers * sum(sizes.values()) * tokens + arch.vocab * predictions)
    adapter = spec.lora.rank * sum(
        arch.width + sizes[name.removesuffix("_proj")] for name in spec.lora.targets
    )
    rest = arch.layers * (adapter * tokens + 2 * q * attended)
    return 2.0 * (base * (1 + backward * (1 if spec.lora.rank else 2)) + rest * (1 + 2 * backward))


def row_flops(spec: Spec, rows: Rows, backward: bool = False) -> float:
    """For a packed microbatch on the host. A shared prefix counts once."""
    used = np.arange(rows.tokens.shape[1]) <= rows.predictors.max(1, keepdims=True)
    attended = int((rows.positions[used] + 1).sum())
    return flops(spec, int(used.sum()), int((rows.predictors >= 0).sum()), attended, backward)
