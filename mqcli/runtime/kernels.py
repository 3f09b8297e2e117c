"""Linear layers and attention, dispatched to the fastest kernel for the device."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from mqcli.runtime.devices import HAS_AMX, HAS_AVX512
from mqcli.runtime.torch_internals import apply_onednn_linear, has_onednn_linear


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, with oneDNN for float32 inference on a CPU that has AVX-512.

    In float32 torch calls MKL, which does not use AVX-512 on AMD CPUs; oneDNN is twice as fast.
    """
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    prefers_onednn = x.is_cpu and HAS_AVX512 and is_float32 and torch.is_inference_mode_enabled()
    if prefers_onednn and has_onednn_linear():
        return apply_onednn_linear(x, weight, bias)
    return F.linear(x, weight, bias)


def is_all_valid(mask: Tensor) -> bool:
    """Return whether `mask` is known to be all True, so that it can be omitted.

    Always False on a GPU, where reading it would force a synchronisation, and during export, where
    it would specialise the graph to one mask.
    """
    return mask.is_cpu and not torch.compiler.is_exporting() and bool(mask.all())


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Compute scaled dot-product attention over the keys for which `mask` is True."""
    # query, key, value: (batch, heads, steps, head_dim); mask: (batch, 1, queries or 1, keys)
    if query.is_cpu and query.dtype == torch.bfloat16 and not HAS_AMX:
        # Here the fused kernel takes twice as long.
        return compute_attention_unfused(query, key, value, mask)
    if mask is not None and is_all_valid(mask):
        mask = None
    return F.scaled_dot_product_attention(query, key, value, mask)


def compute_attention_unfused(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    apply_dropout: Callable[[Tensor], Tensor] = lambda weights: weights,
) -> Tensor:
    """As `compute_attention`, with explicit attention weights that `apply_dropout` transforms."""
    logits = (query / query.shape[3] ** 0.5) @ key.mT
    if mask is not None and not is_all_valid(mask):
        logits += torch.where(mask, 0.0, -torch.inf).to(logits.dtype)
    return apply_dropout(logits.softmax(3)) @ value
