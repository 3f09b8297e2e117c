"""All uses of torch's private CPU API, which any release of torch may remove.

A CPU feature whose probe is missing counts as absent. The caller of a private operator checks
`has_onednn_linear` or `has_int8_linear` first, and otherwise uses the public float operator.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class CpuFeatures(NamedTuple):
    """The x86 extensions that oneDNN can use on this machine."""

    avx2: bool
    avx512: bool
    vnni: bool
    bfloat16: bool
    amx: bool


def detect_cpu_features() -> CpuFeatures:
    """Probe the CPU. All fields are False without AVX2, or if torch was built without oneDNN."""
    avx2 = torch.backends.mkldnn.is_available() and _call_probe(torch.cpu, "_is_avx2_supported")
    bfloat16 = (
        avx2
        and _call_probe(torch.cpu, "_is_avx512_bf16_supported")
        and _call_probe(torch.ops.mkldnn, "_is_mkldnn_bf16_supported")
    )
    return CpuFeatures(
        avx2=avx2,
        avx512=avx2 and _call_probe(torch.cpu, "_is_avx512_supported"),
        vnni=avx2 and _call_probe(torch.cpu, "_is_vnni_supported"),
        bfloat16=bfloat16,
        amx=bfloat16 and _call_probe(torch.cpu, "_is_amx_tile_supported"),
    )


def has_onednn_linear() -> bool:
    """Return whether torch has the operator that `apply_onednn_linear` calls."""
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def apply_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear` with oneDNN, on the CPU and without autograd."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def has_int8_linear() -> bool:
    """Return whether torch has the operators that `PackedInt8Weight` calls."""
    return all(hasattr(torch.ops.onednn, name) for name in ("qlinear_prepack", "qlinear_pointwise"))


class PackedInt8Weight:
    """An int8 `weight` (out_features, in_features) with a scale per row, in oneDNN's layout."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        self._weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._scales = scales
        self._zero_points = torch.zeros(len(weight), dtype=torch.int64)

    def multiply(self, x: Tensor, zero_point: int) -> Tensor:
        """Return `(x - zero_point) @ weight.T * scales` in float32, for `x` in uint8."""
        return torch.ops.onednn.qlinear_pointwise(
            x,
            1.0,  # input scale
            zero_point,
            self._weight,
            self._scales,
            self._zero_points,
            None,  # bias
            1.0,  # output scale
            0,  # output zero point
            torch.float32,
            "none",  # fused activation, followed by its arguments and algorithm
            [],
            "",
        )


def _call_probe(namespace: object, name: str) -> bool:
    probe = getattr(namespace, name, None)
    return probe is not None and bool(probe())
