"""Background prompts: a thousand everyday captions that queries are compared with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mqcli.backbones.base import Backbone
from mqcli.utils.arrays import FloatArray
from mqcli.utils.filesystem import WEIGHTS_DIR
from mqcli.utils.serialization import SafetensorsFormat

PROMPTS_FILE = WEIGHTS_DIR / "phrases.txt"
NEAREST_PROMPT_COUNT = 16
_HUBNESS_WEIGHT = 0.3
_WHITENED_DIM = 128
_WHITENING_POWER = 0.25
_FORMAT = SafetensorsFormat("phrase bank", version=2)


@dataclass(frozen=True)
class BackgroundPrompts:
    """The prompts' text embeddings, and their principal axes."""

    embeddings: FloatArray  # (prompts, feature_dim)
    # (whitened_dim, feature_dim). Along these axes, frames differ by content more than by
    # lighting, framing and compression.
    whitening_matrix: FloatArray
    nearest_count: int = NEAREST_PROMPT_COUNT  # the prompts that give a frame's hubness bias

    @staticmethod
    def from_embeddings(embeddings: FloatArray) -> BackgroundPrompts:
        """Compute the whitening matrix of unit-length text `embeddings`."""
        centered = embeddings - embeddings.mean(0)
        _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
        whitening_matrix = axes / singular_values[:, None].clip(min=1e-9) ** _WHITENING_POWER
        return BackgroundPrompts(embeddings, whitening_matrix[:_WHITENED_DIM])

    @staticmethod
    def load(backbone: Backbone, directory: Path = WEIGHTS_DIR) -> BackgroundPrompts:
        """Read the prompts that `save` wrote for `backbone`."""
        arrays, _ = _FORMAT.read(_get_path(backbone, directory))
        embeddings, axes = (arrays[name].astype(np.float32) for name in ("phrases", "axes"))
        return BackgroundPrompts(embeddings, axes)

    def save(self, backbone: Backbone, directory: Path) -> None:
        """Write the prompts of `backbone` to `directory`, in float16."""
        arrays = {
            "phrases": self.embeddings.astype(np.float16),
            "axes": self.whitening_matrix.astype(np.float16),
        }
        _FORMAT.write(
            _get_path(backbone, directory), arrays, {"commit": backbone.feature_config.commit}
        )

    def compute_hubness_bias(self, unit_features: FloatArray) -> FloatArray:
        """Return the part of each frame's cosine that any fitting caption would get: (frames,)."""
        cosines = np.partition(unit_features @ self.embeddings.T, -self.nearest_count, axis=1)
        return _HUBNESS_WEIGHT * cosines[:, -self.nearest_count :].mean(1)


def _get_path(backbone: Backbone, directory: Path) -> Path:
    return directory / f"phrases-{backbone.feature_config.backbone}.safetensors"
