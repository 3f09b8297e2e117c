"""Tone mapping from HDR (PQ and HLG) to SDR, after ITU-R BT.2100 and BT.2408."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from mqcli.utils.arrays import FloatArray

_REFERENCE_WHITE_NITS = 203.0  # diffuse white; highlights lie above it
_KNEE = 0.5  # relative to reference white; higher values are compressed into the remaining range
_DISPLAY_GAMMA = 2.4
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _convert_pq_to_nits(signal: FloatArray) -> FloatArray:
    power = signal ** (32 / 2523)
    ratio = (power - 107 / 128).clip(min=0) / (2413 / 128 - 2392 / 128 * power)
    return 10_000 * ratio ** (8192 / 1305)


def _convert_hlg_to_nits(signal: FloatArray) -> FloatArray:
    """Assume the reference display, which has a peak of 1,000 nits."""
    upper_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal <= 0.5, signal**2 / 3, upper_segment) ** 1.2


# Keyed by FFmpeg's AVColorTransferCharacteristic, a frame's `color_trc`.
HDR_TRANSFER_FUNCTIONS: dict[int, Callable[[FloatArray], FloatArray]] = {
    16: _convert_pq_to_nits,
    18: _convert_hlg_to_nits,
}


def apply_tone_mapping(pixels: NDArray[np.uint16], color_trc: int) -> NDArray[np.uint8]:
    """Convert BT.2020 RGB `pixels` with the transfer function `color_trc` to 8-bit BT.709 RGB."""
    linear = (_build_linear_table(color_trc)[pixels] @ _BT2020_TO_BT709.T).clip(min=0)
    excess = (linear - _KNEE).clip(min=0)
    linear += excess / (1 + excess / (1 - _KNEE)) - excess
    return (255 * linear ** (1 / _DISPLAY_GAMMA) + 0.5).astype(np.uint8)


@cache
def _build_linear_table(color_trc: int) -> FloatArray:
    """Return the linear light of every 16-bit code value, relative to reference white."""
    nits = HDR_TRANSFER_FUNCTIONS[color_trc](np.linspace(0, 1, 2**16))
    return (nits / _REFERENCE_WHITE_NITS).astype(np.float32)
