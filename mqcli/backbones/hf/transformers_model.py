"""A `DualEncoder` that transformers loads."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoProcessor

_DEFAULT_SIDE_PX = 256  # for a model of variable resolution
_MAX_TOKEN_COUNT = 77
_PADDING_TOLERANCE = 1e-4  # in cosine distance


class TransformersModel:
    """The model in `directory`. Raises ValueError, or any error of transformers, if unsupported."""

    def __init__(self, directory: Path) -> None:
        options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        config = AutoConfig.from_pretrained(directory, **options)
        if hasattr(config, "quantization_config") or (directory / "adapter_config.json").exists():
            raise ValueError("quantised models and adapters are not supported")
        network, report = AutoModel.from_pretrained(
            directory, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
        )
        self._is_video_model = hasattr(network, "get_video_features")
        has_vision = self._is_video_model or hasattr(network, "get_image_features")
        if not (has_vision and hasattr(network, "get_text_features")):
            raise ValueError(f"{type(network).__name__} is not an image-text or video-text model")
        if missing_names := report["missing_keys"]:  # they would keep their random values
            raise ValueError(f"{len(missing_names)} tensors are missing, as {min(missing_names)}")
        self.network: Any = network
        self._processor = AutoProcessor.from_pretrained(directory, **options)
        vision_config = getattr(config, "vision_config", None) or config.image_config
        size = getattr(vision_config, "image_size", _DEFAULT_SIDE_PX)
        self.side_px: int = size if isinstance(size, int) else max(size)
        self.clip_frames: int = vision_config.num_frames if self._is_video_model else 1
        position_count = getattr(config.text_config, "max_position_embeddings", _MAX_TOKEN_COUNT)
        self._token_count = min(
            position_count, self._processor.tokenizer.model_max_length, _MAX_TOKEN_COUNT
        )
        # Full padding takes five times as long, and is needed only if it changes the embedding.
        with torch.inference_mode():
            padded, unpadded = (self._embed_padded(["a"], p) for p in ("max_length", "longest"))
        is_equal = 1 - torch.cosine_similarity(padded, unpadded) < _PADDING_TOLERANCE
        self._padding = "longest" if is_equal else "max_length"

    def embed_clips(self, pixels: Tensor) -> Tensor:
        """uint8 (clips, clip_frames, RGB, height, width) -> (clips, feature_dim)."""
        pixels = pixels.cpu()  # some processors use NumPy
        options = {"return_tensors": "pt", "input_data_format": "channels_first"}
        if self._is_video_model:
            embed = self.network.get_video_features
            inputs = self._processor.video_processor(list(map(list, pixels)), **options)
        else:
            embed = self.network.get_image_features
            inputs = self._processor.image_processor(list(pixels[:, 0]), **options)
        return _get_pooled_output(embed(**inputs.to(self.network.device)))

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Return the embeddings of `texts`: (texts, feature_dim)."""
        return self._embed_padded(texts, self._padding)

    def _embed_padded(self, texts: list[str], padding: str) -> Tensor:
        tokens = self._processor.tokenizer(
            [text.lower() for text in texts],  # SigLIP2 expects it, but its tokenizer keeps case
            padding=padding,
            truncation=True,
            max_length=self._token_count,
            return_tensors="pt",
        )
        return _get_pooled_output(self.network.get_text_features(**tokens.to(self.network.device)))


def _get_pooled_output(output: Any) -> Tensor:
    """Some models return a token axis, on which the class token is first."""
    pooled = output.pooler_output
    return pooled[:, 0] if pooled.ndim == 3 else pooled
