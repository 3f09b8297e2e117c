"""The available backbones. Importing this module loads none of them."""

import math
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from mqcli.backbones.base import (
    DEFAULT_QUALITY,
    QUALITIES,
    Backbone,
    OpenVocabularyConfig,
    TextEncoder,
    VideoEncoder,
)
from mqcli.backbones.hf.backbone import create_backbone, get_feature_config
from mqcli.backbones.hf.files import ModelReference
from mqcli.backbones.sampling import FrameSampler, SlidingClipSampler
from mqcli.errors import UsageError, require_extra
from mqcli.features.config import HF_PREFIX, FeatureConfig
from mqcli.utils.text import get_choice

if TYPE_CHECKING:
    import torch

_SIGLIP2_COMMIT = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
SIGLIP2_SAMPLER = FrameSampler(step_seconds=0.5, side_px=224)
_SIGLIP2_TOKEN_COUNTS = {4: 132, 6: 96, 8: 72}  # of 196, by layer: two thirds of the work
_EGO4D_SAMPLER = SlidingClipSampler(
    frames_per_second=30, clip_frames=32, stride_frames=16, side_px=256
)


def _load_siglip2_image_encoder(device: torch.device, _: Path | None, quality: str) -> VideoEncoder:
    from mqcli.backbones.siglip2_model import NO_MERGING, SiglipImageEncoder

    return SiglipImageEncoder(
        _SIGLIP2_COMMIT, device, NO_MERGING if quality == "best" else _SIGLIP2_TOKEN_COUNTS
    )


def _load_siglip2_text_encoder() -> TextEncoder:
    from mqcli.backbones.siglip2_text import SiglipTextEncoder

    return SiglipTextEncoder(_SIGLIP2_COMMIT)


def _get_cpu_device() -> torch.device:
    import torch

    return torch.device("cpu")


def _import_slowfast() -> ModuleType:
    with require_extra("--backbone slowfast", "pytorchvideo torchvision"):
        import mqcli.backbones.slowfast as slowfast
    return slowfast


SIGLIP2 = Backbone(
    FeatureConfig("siglip2", _SIGLIP2_COMMIT, SIGLIP2_SAMPLER.step_seconds, "keyframes-3"),
    feature_dim=768,
    sampler=SIGLIP2_SAMPLER,
    load_video_encoder=_load_siglip2_image_encoder,
    open_vocabulary=OpenVocabularyConfig(_load_siglip2_text_encoder, SIGLIP2_SAMPLER.side_px),
    other_qualities={
        quality: (f"{quality}-1", SIGLIP2_SAMPLER.select_quality(quality))
        for quality in ("fast", "best")
    },
)
SLOWFAST = Backbone(
    FeatureConfig("slowfast", "", _EGO4D_SAMPLER.batch_seconds, "ego4d"),
    feature_dim=2304,
    sampler=_EGO4D_SAMPLER,
    load_video_encoder=lambda device, path, _: _import_slowfast().SlowFastEncoder(path, device),
    download_checkpoint=lambda: _import_slowfast().download_checkpoint(),
)
BACKBONES = {backbone.feature_config.backbone: backbone for backbone in (SIGLIP2, SLOWFAST)}
DEFAULT_BACKBONE = "siglip2"
BACKBONE_CHOICES = (*BACKBONES, f"{HF_PREFIX}OWNER/NAME", f"{HF_PREFIX}DIRECTORY")


def resolve_feature_config(name: str, quality: str = DEFAULT_QUALITY) -> FeatureConfig:
    """Return the config of the backbone `name` at `quality`, without loading its model.

    Raises:
        UsageError: `name` is unknown, or has no such quality.
        MqError: The commit of an `hf:` model cannot be determined.
    """
    if name.lower().startswith(HF_PREFIX):
        return get_feature_config(ModelReference.resolve(name[len(HF_PREFIX) :]), quality)
    key = get_choice("backbone", name, {choice: choice for choice in BACKBONE_CHOICES})
    return BACKBONES[key].select_quality(quality).feature_config


def get_backbone(
    config: FeatureConfig, get_device: Callable[[], torch.device] | None = None
) -> Backbone:
    """Return the backbone of `config`, at the default quality.

    An `hf:` model runs on `get_device()`, by default the CPU.

    Raises:
        UsageError: The backbone is unknown, or its model cannot be loaded.
        DownloadError: The first use of an `hf:` model cannot download it.
    """
    if config.is_hf_model:
        return create_backbone(config, get_device or _get_cpu_device)
    return get_choice("backbone", config.backbone, BACKBONES)


def list_backbones(config: FeatureConfig) -> list[Backbone]:
    """Return the backbones that can have the embedding space of `config`."""
    return [get_backbone(config)] if config.is_hf_model else list(BACKBONES.values())


def get_pinned_name(config: FeatureConfig) -> str:
    """Return the --backbone that selects exactly the model of `config`."""
    return f"{config.backbone}@{config.commit}" if config.is_hf_model else config.backbone


def pin_backbone(name: str | None) -> str | None:
    """Return the --backbone `name`, with the current commit if it is an `hf:` model."""
    return name and get_pinned_name(resolve_feature_config(name))


def get_quality(config: FeatureConfig) -> str:
    """Return the --quality that features of `config` were extracted with."""
    prefix = config.sampling.partition("-")[0]
    return prefix if prefix in QUALITIES else DEFAULT_QUALITY


def is_ego4d_compatible(feature_dim: int, requested: FeatureConfig | None) -> bool:
    """Whether features of `feature_dim` and config `requested` can be Ego4D's SlowFast features."""
    is_compatible = requested is None or requested.is_compatible_with(SLOWFAST.feature_config)
    return feature_dim == SLOWFAST.feature_dim and is_compatible


def resolve_requested_config(
    backbone: str | None, step_seconds: float | None
) -> FeatureConfig | None:
    """Return the config that --backbone and --step-seconds state, or None if neither is given.

    Raises:
        UsageError: A value is invalid, or the two contradict each other.
    """
    if step_seconds is not None and not 0 < step_seconds < math.inf:
        raise UsageError(f"--step-seconds must be above 0, not {step_seconds}")
    by_step = FeatureConfig.from_step(step_seconds) if step_seconds else None
    by_name = resolve_feature_config(backbone) if backbone else None
    if by_step and by_name and not by_name.is_compatible_with(by_step):
        raise UsageError(f"--step-seconds is {step_seconds:.4g}, but --backbone is {by_name}")
    return by_name or by_step


def validate_requested_config(
    requested: FeatureConfig | None, required: FeatureConfig, required_by: object
) -> None:
    """Raise UsageError, naming `required_by`, if `requested` contradicts `required`."""
    if requested and not requested.is_compatible_with(required):
        raise UsageError(f"the options name {requested}, but {required_by} takes {required}")
