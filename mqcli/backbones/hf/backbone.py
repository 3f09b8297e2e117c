"""The `Backbone` of a model. With its shapes in the cache, creating it imports no torch."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mqcli.backbones.base import DEFAULT_QUALITY, Backbone, OpenVocabularyConfig
from mqcli.backbones.hf.files import ModelReference
from mqcli.backbones.sampling import SIDE_MULTIPLE_PX, FrameSampler
from mqcli.features.config import HF_PREFIX, FeatureConfig
from mqcli.utils.cache import DiskCache
from mqcli.utils.serialization import SafetensorsFormat
from mqcli.video.decoder import DecodeMode

if TYPE_CHECKING:
    import torch

    from mqcli.backbones.hf.encoder import HfEncoder

_STEP_SECONDS = 0.5  # that of the bundled detector
_SAMPLING_NAMES = {"fast": "fast-hf-1", "balanced": "hf-1", "best": "best-hf-1"}
_SHAPES_FORMAT = SafetensorsFormat("model shapes", version=1)
# A video model sees 6 frames a second. Its clips cost more than single frames, and cover more.
_CLIP_FRAMES_PER_STEP = 3
_MAX_CLIPS_PER_BATCH = {"fast": 4, "balanced": 8}


class _ModelShapes(NamedTuple):
    feature_dim: int
    side_px: int
    clip_frames: int


def get_feature_config(reference: ModelReference, quality: str = DEFAULT_QUALITY) -> FeatureConfig:
    """Return the config of the features that the model of `reference` gives at `quality`."""
    return FeatureConfig(reference.name, reference.commit, _STEP_SECONDS, _SAMPLING_NAMES[quality])


def create_backbone(config: FeatureConfig, get_device: Callable[[], torch.device]) -> Backbone:
    """Return the backbone that `config` names, at the default quality.

    Its encoders share one model on `get_device()`, which is loaded now only on its first use.

    Raises:
        UsageError: `config` names no model, or as `load_model` does.
        DownloadError: The model is needed and cannot be downloaded.
    """
    location = config.backbone.removeprefix(HF_PREFIX)
    reference = ModelReference.resolve(f"{location}@{config.commit}")

    @cache
    def load_encoder() -> HfEncoder:
        from mqcli.backbones.hf.encoder import HfEncoder

        return HfEncoder(reference, get_device())

    shapes = _load_shapes(reference, load_encoder)
    side_px = SIDE_MULTIPLE_PX * math.ceil(shapes.side_px / SIDE_MULTIPLE_PX)
    samplers = {
        quality: _create_sampler(side_px, shapes.clip_frames, quality)
        for quality in _SAMPLING_NAMES
    }
    return Backbone(
        get_feature_config(reference),
        shapes.feature_dim,
        samplers.pop(DEFAULT_QUALITY),
        load_video_encoder=lambda *_: load_encoder(),
        open_vocabulary=OpenVocabularyConfig(
            load_encoder, side_px, shapes.clip_frames, text_batch_size=1
        ),
        other_qualities={name: (_SAMPLING_NAMES[name], item) for name, item in samplers.items()},
    )


def _create_sampler(side_px: int, clip_frames: int, quality: str) -> FrameSampler:
    sampler = FrameSampler(_STEP_SECONDS, side_px).select_quality(quality)
    if clip_frames == 1:
        return sampler
    return replace(
        sampler,
        clip_frames=clip_frames,
        frames_per_step=_CLIP_FRAMES_PER_STEP,
        max_frames_per_batch=_MAX_CLIPS_PER_BATCH.get(quality, sampler.batch_steps),
        # Key frames alone show no motion.
        decode_mode=DecodeMode.SKIP_STATIC if quality == "fast" else sampler.decode_mode,
    )


def _load_shapes(reference: ModelReference, load_encoder: Callable[[], HfEncoder]) -> _ModelShapes:
    def read_shapes(path: Path) -> _ModelShapes:
        return _ModelShapes(*_SHAPES_FORMAT.read(path)[1]["shapes"])

    disk_cache, key = DiskCache(), ("model shapes", reference.commit)
    if not (shapes := disk_cache.get("phrases", key, read_shapes)):
        encoder = load_encoder()
        shapes = _ModelShapes(encoder.measure_feature_dim(), encoder.side_px, encoder.clip_frames)
        header = {"shapes": list(shapes)}
        disk_cache.put("phrases", key, lambda path: _SHAPES_FORMAT.write(path, {}, header))
    return shapes
