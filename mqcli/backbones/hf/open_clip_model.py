"""A `DualEncoder` that open_clip loads."""

from pathlib import Path
from typing import Any

import open_clip
from torch import Tensor
from torchvision.transforms.v2 import functional as F


class OpenClipModel:
    """The model in `directory`. Raises any error of open_clip if it is unsupported."""

    clip_frames = 1

    def __init__(self, directory: Path) -> None:
        name = f"local-dir:{directory}"
        self.network: Any = open_clip.create_model(name, require_pretrained=True, weights_only=True)
        self._tokenizer: Any = open_clip.get_tokenizer(name)
        config = open_clip.get_model_preprocess_cfg(self.network)
        size = config["size"]
        self._size = [size, size] if isinstance(size, int) else list(size)
        self._mean, self._std, self.side_px = config["mean"], config["std"], max(self._size)

    def embed_clips(self, pixels: Tensor) -> Tensor:
        """uint8 (clips, 1, RGB, height, width) -> (clips, feature_dim)."""
        images = F.resize(pixels[:, 0] / 255, self._size)
        return self.network.encode_image(F.normalize(images, self._mean, self._std))

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Return the embeddings of `texts`: (texts, feature_dim)."""
        device = next(self.network.parameters()).device
        return self.network.encode_text(self._tokenizer(texts).to(device))
