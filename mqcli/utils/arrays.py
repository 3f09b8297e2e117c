"""NumPy types and operations that several packages use."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
DeviceArray = Any  # a NumPy array or a torch tensor, for code that runs on both


def normalize_l2(vectors: FloatArray) -> FloatArray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def apply_sigmoid(logits: FloatArray) -> FloatArray:
    """Convert log-odds to probabilities."""
    return 1 / (1 + np.exp(-logits))


def get_namespace(array: DeviceArray) -> Any:
    """Return the module of the functions for `array`: numpy or torch. It never imports torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]
