"""A linear layer in 8-bit integers: two to four times as fast as float32 on an x86 CPU."""

import torch
from torch import Tensor

from mqcli.runtime.devices import HAS_VNNI
from mqcli.runtime.kernels import linear
from mqcli.runtime.torch_internals import PackedInt8Weight

_HADAMARD_2 = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
_HADAMARD_16 = _HADAMARD_2.kron(_HADAMARD_2).kron(_HADAMARD_2).kron(_HADAMARD_2) / 4  # orthonormal
# Without VNNI, pairs of products are added in 16 bits, which the full range would often overflow.
_MAX_QUANTIZED_WEIGHT = 127 if HAS_VNNI else 80
_MAX_QUANTIZED_INPUT = 127
_INPUT_ZERO_POINT = 128


class Int8Linear:
    """A dynamically quantised `F.linear` for inference where `should_use_int8` is true.

    `weight` is (out_features, in_features), with in_features a multiple of 16. Each input vector
    has its own scale, so its result does not depend on the rest of the batch.
    """

    @torch.inference_mode()
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        quantized, scales = _quantize(weight, _MAX_QUANTIZED_WEIGHT)
        self._weight = PackedInt8Weight(quantized, scales.flatten())
        self._bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        quantized, scales = _quantize(x, _MAX_QUANTIZED_INPUT)
        # Flipping the top bit adds 128. A direct cast from float to uint8 is six times slower.
        unsigned = quantized.view(torch.uint8) ^ _INPUT_ZERO_POINT
        output = self._weight.multiply(unsigned, _INPUT_ZERO_POINT)
        return torch.addcmul(self._bias, output, scales, out=output)


def _quantize(vectors: Tensor, max_value: int) -> tuple[Tensor, Tensor]:
    """Return `vectors` (..., dim), rotated and in int8 within ±`max_value`, and scales (..., 1).

    Rotating both inputs and weights preserves their dot products, and spreads out the outliers
    that would otherwise take up the integer range.
    """
    rotated = linear(vectors.reshape(-1, len(_HADAMARD_16)), _HADAMARD_16).view(vectors.shape)
    max_magnitudes = rotated.amax(-1, keepdim=True).maximum(-rotated.amin(-1, keepdim=True))
    scales = max_magnitudes.clamp(min=1e-12) / max_value
    return rotated.mul_(1 / scales).round_().to(torch.int8), scales
