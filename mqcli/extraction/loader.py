"""Source -> Features: from its file, from the cache, or by extraction."""

import math
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mqcli.backbones.base import DEFAULT_QUALITY, QUALITIES, Backbone, VideoEncoder
from mqcli.backbones.registry import DEFAULT_BACKBONE, get_backbone, resolve_feature_config
from mqcli.errors import CorruptVideoError, DownloadError, FileError, MqError, UsageError
from mqcli.extraction.batching import ClipBatcher
from mqcli.extraction.cache import FeatureCache
from mqcli.extraction.look_ahead import LookAhead
from mqcli.extraction.options import RuntimeOptions
from mqcli.extraction.pipeline import build_features, encode_video
from mqcli.extraction.resuming import encode_resumably
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.io import FeatureRequirements, read_feature_file
from mqcli.features.sources import Source
from mqcli.utils.arrays import FloatArray
from mqcli.utils.cache import DiskCache
from mqcli.utils.file_snapshot import FileSnapshot
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.utils.text import get_choice
from mqcli.utils.times import FULL_RANGE, TimeRange, format_timestamp
from mqcli.video.decoder import DECODERS
from mqcli.video.parallel_decode import ALL_BATCHES, BatchRange

if TYPE_CHECKING:
    import torch

_CLIP_END_TOLERANCE_SECONDS = 5.0  # external features end slightly before their video
_MARGIN_STEPS = 2
_MAX_LOOK_AHEAD_SECONDS = 100


class FeatureLoader:
    """Loads the backbone on the first cache miss: feature files and cached videos need none.

    Attributes:
        backbone_config: That of `backbone`, which is known without loading it.

    Raises:
        UsageError: `options` names an unknown backbone or decoder, or weights that do not apply.
        DownloadError: The commit of an `hf:` model cannot be determined.
    """

    def __init__(
        self, options: RuntimeOptions, cache: DiskCache, progress: Progress = ignore_progress
    ) -> None:
        name = options.backbone or DEFAULT_BACKBONE
        qualities = {quality: quality for quality in QUALITIES}
        self._quality = get_choice("quality", options.quality or DEFAULT_QUALITY, qualities)
        config = self.backbone_config = resolve_feature_config(name, self._quality)
        if options.backbone_weights and config.commit:
            raise UsageError(f"--backbone-weights is for slowfast; {name} downloads its own")
        self._options, self._disk_cache, self._progress = options, cache, progress
        self.decoder = options.decoder
        self._open_video = get_choice("decoder", options.decoder, DECODERS)
        self._load_error: MqError | None = None
        self.look_ahead = LookAhead(self._snapshot_if_uncached, self._extract_short_video)

    @cached_property
    def backbone(self) -> Backbone:
        """The first use of an `hf:` model loads it, and raises as `get_backbone` does."""
        backbone = self.load_once(lambda: get_backbone(self.backbone_config, lambda: self.device))
        return backbone.select_quality(self._quality)

    @cached_property
    def feature_config(self) -> FeatureConfig:
        """That of extracted features. A checkpoint file's digest serves as its commit."""
        if self._checkpoint is None:
            return self.backbone_config
        return replace(self.backbone_config, commit=self._checkpoint.digest)

    @cached_property
    def device(self) -> torch.device:
        """The device that the options select. The first access imports torch."""
        from mqcli.runtime.devices import resolve_device

        return resolve_device(self._options.device)

    def validate_device(self) -> None:
        """Raise UsageError if the options name a GPU that does not exist."""
        if self._options.device not in ("auto", "cpu"):
            _ = self.device

    def load_features(
        self,
        source: Source,
        requirements: FeatureRequirements,
        snapshot: FileSnapshot | None = None,
    ) -> tuple[Features, FileError | None]:
        """Return the features of the readable part of `source`, and an error about any other part.

        A caller that caches by a digest passes its `snapshot`, from `DiskCache.take_snapshot`.

        Raises:
            FileError: Nothing of `source` is readable, its file changes before it has been read,
                or its features miss `requirements`.
            UsageError: `source` is a video, and the backbone does not meet `requirements`.
            DownloadError: The backbone is needed and cannot be downloaded.
        """
        if source.is_video:
            snapshot = snapshot or self._disk_cache.take_snapshot(source.path)
            features = self._load_video_features(source, requirements, snapshot)
        else:
            with snapshot or FileSnapshot(source.path):
                features = read_feature_file(source, requirements)
        error: FileError | None = get_corruption_error(features, source.display_path)
        if source.span_seconds:
            features, truncation_error = _slice_clip(features, source, *source.span_seconds)
            error = error or truncation_error
        if source.time_range != FULL_RANGE:
            if (start := source.time_range.start_seconds) >= features.duration_seconds:
                end = format_timestamp(features.duration_seconds)
                cause = f"it ends at {end}, before {format_timestamp(start)}"
                raise error or FileError(source.display_path, cause)
            features = features.slice_time_range(source.time_range)
        requirements.validate(source, features)
        return features, error

    def load_image_features(
        self, snapshot: FileSnapshot, side_px: int, clip_frames: int = 1
    ) -> Features:
        """Return one embedding of the image file of `snapshot`, resized to `side_px` squared.

        The image is repeated to a clip of `clip_frames`.
        """
        if not (features := self._cache.get_features(snapshot.digest, "photo")):
            from mqcli.video.images import read_image

            with snapshot:
                pixels = read_image(snapshot.path, side_px).pixels
            features = Features(self.encode_images(pixels, clip_frames), self.feature_config, 0.0)
            self._cache.put_features(snapshot.digest, features, "photo")
        return features

    def encode_images(self, pixels: NDArray[np.uint8], clip_frames: int) -> FloatArray:
        """(images, side, side, RGB) -> (images, feature_dim), as static clips of `clip_frames`."""
        futures = self._batcher.submit(pixels[:, None].repeat(clip_frames, axis=1))
        return np.stack([future.result() for future in futures])

    def get_or_extract_features(self, snapshot: FileSnapshot) -> Features:
        """Return the features of the video of `snapshot`, which has a digest; cache nothing."""
        features = self._cache.get_features(snapshot.digest)
        return features or self._extract_features(snapshot, ALL_BATCHES)

    def load_once[T](self, load: Callable[[], T]) -> T:
        """Return `load()`, a part of the backbone. After a failure, raise it again at once."""
        if self._load_error:
            raise self._load_error
        try:
            return load()
        except (DownloadError, FileError) as error:
            self._load_error = error
            raise

    def _load_video_features(
        self, source: Source, requirements: FeatureRequirements, snapshot: FileSnapshot
    ) -> Features:
        """Return those of the whole video, or of the batches around `source.time_range`."""
        digest = snapshot.digest
        if not self.feature_config.is_compatible_with(requirements.config):
            requirement = f"{requirements.required_by} takes {requirements.config}"
            raise UsageError(f"the backbone is {self.feature_config}, but {requirement}")
        if features := self._cache.get_features(digest):
            return features
        batches = ALL_BATCHES if source.span_seconds else self._get_batch_range(source.time_range)
        if not (features := self._cache.get_features(digest, batches)):
            features = self._extract_features(snapshot, batches)
            if not features.corruption:
                self._cache.put_features(digest, features, batches)
        return replace(features, first_step=batches.first * self.backbone.sampler.batch_steps)

    def _get_batch_range(self, time_range: TimeRange) -> BatchRange:
        """With a margin, so that `time_range` gets the embeddings that the whole video would."""
        step_seconds = self.feature_config.step_seconds
        batch_steps = self.backbone.sampler.batch_steps
        first = max(int(time_range.start_seconds / step_seconds) - _MARGIN_STEPS, 0) // batch_steps
        if time_range.end_seconds == math.inf:
            return BatchRange(first, None)
        end = math.ceil((time_range.end_seconds / step_seconds + 1) / batch_steps)
        return BatchRange(first, end - first)

    def _extract_features(self, snapshot: FileSnapshot, batch_range: BatchRange) -> Features:
        with snapshot:
            is_whole = batch_range == ALL_BATCHES
            if is_whole and (features := self.look_ahead.take_features(snapshot, self._progress)):
                return features
            with self._open_video(snapshot.path) as video:
                sampler = self.backbone.sampler.adapt_to_video(snapshot.path)
                batches = encode_resumably(
                    video,
                    sampler,
                    lambda: self._batcher,
                    batch_range,
                    cache=self._cache,
                    snapshot=snapshot,
                    progress=self._progress,
                )
        batches = batches or [np.empty((0, self.backbone.feature_dim), np.float16)]
        return build_features(batches, video, self.feature_config, sampler.tile_count)

    def _snapshot_if_uncached(self, path: Path) -> FileSnapshot | None:
        """Return None also if the backbone takes one clip at a time, or is not loaded yet."""
        if "_batcher" not in vars(self) or self._batcher.parallel_clips == 1:
            return None
        snapshot = self._disk_cache.take_snapshot(path)
        return None if self._cache.get_features(snapshot.digest) else snapshot

    def _extract_short_video(self, snapshot: FileSnapshot, cancel_event: Event) -> Features | None:
        """Return None for a longer video, which keeps all cores busy by itself."""
        with snapshot, self._open_video(snapshot.path) as video:
            is_short = (video.declared_seconds or math.inf) <= _MAX_LOOK_AHEAD_SECONDS
            if not (is_short and video.supports_parallel_decode):
                return None
            video.disable_threads()
            sampler = self.backbone.sampler.adapt_to_video(snapshot.path)
            embeddings = encode_video(video, sampler, lambda: self._batcher, use_workers=False)
            with closing(embeddings):
                batches = list(takewhile(lambda _: not cancel_event.is_set(), embeddings))
        if cancel_event.is_set():
            return None
        return build_features(batches, video, self.feature_config, sampler.tile_count)

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(self._disk_cache, self.feature_config, self.decoder)

    @cached_property
    def _batcher(self) -> ClipBatcher:
        def load_encoder() -> VideoEncoder:
            with self._checkpoint or nullcontext() as checkpoint:
                path = checkpoint.path if checkpoint else None
                return self.backbone.load_video_encoder(self.device, path, self._quality)

        return ClipBatcher(self.load_once(load_encoder))

    @cached_property
    def _checkpoint(self) -> FileSnapshot | None:
        if self._options.backbone_weights:
            return self._disk_cache.take_snapshot(Path(self._options.backbone_weights))
        download = None if self.backbone_config.commit else self.backbone.download_checkpoint
        return self._disk_cache.take_snapshot(self.load_once(download)) if download else None


def get_corruption_error(features: Features, path: Path | str) -> CorruptVideoError | None:
    """Return the error that reports the corrupt ranges of the video at `path`, if it has any."""
    cause = f"{features.corruption}; only what can be read is used"
    return CorruptVideoError(path, cause) if features.corruption else None


def _slice_clip(
    features: Features, source: Source, start_seconds: float, end_seconds: float
) -> tuple[Features, FileError | None]:
    """Return an Ego4D clip's features, and an error if the video ends before the clip does."""
    clip = features.slice_clip(start_seconds, end_seconds)
    cause = f"it ends at {features.duration_seconds:.1f} s, but the clip {source.name} runs"
    error = FileError(source.display_path, f"{cause} from {start_seconds:g} s to {end_seconds:g} s")
    if clip.duration_seconds <= 0 or not len(clip.embeddings):
        raise error
    is_truncated = features.duration_seconds < end_seconds - _CLIP_END_TOLERANCE_SECONDS
    return clip, error if is_truncated else None
