"""The video and text encoder of a model from transformers or open_clip."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mqcli.backbones.hf.files import ModelReference
from mqcli.backbones.hf.model import load_model, wrap_model_errors
from mqcli.backbones.torch_encoder import TorchClipEncoder
from mqcli.runtime.devices import should_use_int8
from mqcli.runtime.int8 import Int8Linear
from mqcli.runtime.memory import wrap_oom_errors
from mqcli.utils.arrays import FloatArray

_GPU_BATCH_FRAMES, _MAX_CPU_CONCURRENCY = 32, 16
_VIDEO_TOWER_PREFIXES, _INT8_DIM_MULTIPLE = ("vision_model.", "video_model."), 16
_PROBE_TEXTS = ["a dog", "a car"]


class HfEncoder(TorchClipEncoder):
    """A `VideoEncoder` and `TextEncoder` on `device`. Raises as `load_model` does."""

    def __init__(self, reference: ModelReference, device: torch.device) -> None:
        self._reference, self._model = reference, load_model(reference, device)
        self.side_px, self.clip_frames = self._model.side_px, self._model.clip_frames
        if self.clip_frames > 1 and should_use_int8(device):  # a clip takes seconds in float32
            _quantize_video_layers(self._model.network)
        gpu_batch_size = max(_GPU_BATCH_FRAMES // self.clip_frames, 1)
        super().__init__(device, gpu_batch_size, _MAX_CPU_CONCURRENCY)

    def encode_texts(self, texts: list[str]) -> FloatArray:
        """Return the embeddings of `texts`: (texts, feature_dim), not normalised."""
        with torch.inference_mode(), wrap_oom_errors():
            return self._model.embed_texts(texts).cpu().numpy()

    def measure_feature_dim(self) -> int:
        """Run both towers once. Raises UsageError if one fails, or their dimensions differ."""
        pixels = np.zeros((1, self.clip_frames, self.side_px, self.side_px, 3), np.uint8)
        with wrap_model_errors(self._reference):
            [clip], texts = self.encode_clips(pixels), self.encode_texts(_PROBE_TEXTS)
            if clip.shape != texts.shape[1:]:
                raise ValueError(f"it embeds a clip as {clip.shape}, a text as {texts.shape[1:]}")
            if np.allclose(*texts):  # without its files, a tokenizer has an empty vocabulary
                raise ValueError("different texts have one embedding; its tokenizer is missing")
        return len(clip)

    def _encode_tensor(self, pixels: Tensor) -> Tensor:
        """(clips, frames, side, side, RGB) -> (clips, dim), of unit length and in float16."""
        with torch.autocast("cuda", torch.float16, enabled=pixels.is_cuda):
            embeddings = self._model.embed_clips(pixels.permute(0, 1, 4, 2, 3))
        return F.normalize(embeddings.float()).half()


def _quantize_video_layers(network: torch.nn.Module) -> None:
    for name, layer in network.named_modules():
        if not (name.startswith(_VIDEO_TOWER_PREFIXES) and isinstance(layer, torch.nn.Linear)):
            continue
        if layer.bias is not None and layer.in_features % _INT8_DIM_MULTIPLE == 0:
            vars(layer)["forward"] = Int8Linear(layer.weight, layer.bias)
