"""The interface of a backbone: a sampler of clips, and encoders into one embedding space."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mqcli.errors import UsageError
from mqcli.features.config import FeatureConfig
from mqcli.utils.arrays import FloatArray
from mqcli.video.parallel_decode import Sampler

if TYPE_CHECKING:
    import torch

QUALITIES = ("fast", "balanced", "best")
DEFAULT_QUALITY = "balanced"


class ClipBatch(NamedTuple):
    """The clips that represent consecutive steps. An image model has one frame per clip.

    If frames are split into tiles, the clips of each tile follow those of the previous tile.
    """

    pixels: NDArray[np.uint8]  # (clips, frames, height, width, RGB)
    step_counts: NDArray[np.int64]  # (clips,): the length of each clip's time range, in steps


class ClipSampler(Sampler[ClipBatch], Protocol):
    """Selects the frames that a backbone encodes. The selection depends on the video alone."""

    @property
    def batch_steps(self) -> int:
        """The sum of one tile's `step_counts` in every batch but a video's last."""

    @property
    def tile_count(self) -> int:
        """The number of tiles in a frame; 1 if frames are not split."""

    @property
    def repeat_period(self) -> int:
        """A batch whose index is a multiple of this is never taken as a repeat."""

    def is_repeat(self, original: ClipBatch, batch: ClipBatch) -> bool:
        """Return whether the embeddings of the earlier `original` can serve for `batch`."""

    def adapt_to_video(self, path: Path) -> ClipSampler:
        """Return the sampler for the aspect ratio of the video at `path`, or raise FileError."""


class VideoEncoder(Protocol):
    """A pretrained network for clips."""

    batch_size: int  # the most clips that a call should have
    concurrency: int  # the number of calls that should run at the same time

    def encode_clips(self, pixels: NDArray[np.uint8]) -> FloatArray:
        """(clips, frames, height, width, RGB) -> (clips, feature_dim), each clip independently."""


class TextEncoder(Protocol):
    """A pretrained network for text, with the embedding space of a `VideoEncoder`."""

    def encode_texts(self, texts: list[str]) -> FloatArray:
        """Return the embeddings of `texts`: (texts, feature_dim), not normalised."""


@dataclass(frozen=True)
class OpenVocabularyConfig:
    """What a backbone needs for search by text."""

    load_text_encoder: Callable[[], TextEncoder]
    side_px: int  # of an exemplar image
    clip_frames: int = 1  # the copies of that image in a clip
    text_batch_size: int = 4  # 1 if a text's embedding depends on the others in its batch


@dataclass(frozen=True)
class Backbone:
    """A description of a pretrained model. Creating one loads nothing."""

    feature_config: FeatureConfig
    feature_dim: int
    sampler: ClipSampler
    load_video_encoder: Callable[[torch.device, Path | None, str], VideoEncoder]  # for a quality
    open_vocabulary: OpenVocabularyConfig | None = None
    # Returns the default checkpoint, if `feature_config` does not pin the weights to a commit.
    download_checkpoint: Callable[[], Path] | None = None
    # By quality: a `FeatureConfig.sampling` that starts with its name, and the sampler.
    other_qualities: Mapping[str, tuple[str, ClipSampler]] = field(default_factory=dict, hash=False)

    def select_quality(self, quality: str) -> Backbone:
        """Return this backbone with the sampler of `quality`; UsageError if it has none."""
        if quality == DEFAULT_QUALITY:
            return self
        if quality not in self.other_qualities:
            cause = f"{self.feature_config.backbone} has one sampling"
            raise UsageError(f"--quality {quality} does not apply: {cause}")
        sampling, sampler = self.other_qualities[quality]
        config = replace(self.feature_config, sampling=sampling)
        return replace(self, feature_config=config, sampler=sampler)
