"""Search with trained weights: all classes are decoded, and the requested ones are kept."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mqcli.detectors.config import ModelSpec
from mqcli.errors import DownloadError, FileError, MqError, UsageError
from mqcli.extraction.loader import FeatureLoader
from mqcli.features.features import Features
from mqcli.features.io import FeatureRequirements
from mqcli.features.pooling import pool_steps
from mqcli.features.sources import Source
from mqcli.moments.moments import Moments
from mqcli.moments.selection import DEFAULT_MIN_SCORE, UNCALIBRATED_MIN_SCORE
from mqcli.results import ActionDetections
from mqcli.search.actions import Action
from mqcli.search.backend import DetectorInput, SearchBackend, Sources, VideoDetections
from mqcli.search.class_names import find_closest_class
from mqcli.search.embedded_text_search import EmbeddedTextSearch
from mqcli.utils.file_snapshot import FileSnapshot

if TYPE_CHECKING:
    from mqcli.detectors.model import Detector

# Each source of a batch, and of the next, can keep its feature file open. macOS allows 256.
_MAX_BATCH_SOURCES = 64
_MAX_CUDA_BATCH_SOURCES = 256


class _LoadedSource(NamedTuple):
    name: str
    features: Features | None
    error: MqError | None
    video: Path | None = None
    snapshot: FileSnapshot | None = None  # of a feature file, which may be memory-mapped


class ClosedSetSearch(SearchBackend):
    """Finds the classes of the detector in the file `weights`, which `spec` describes.

    `can_extract` is whether the backbone of `feature_loader` is known to match `weights`; if it
    is not, a video is an error. The detector is loaded on first use.
    """

    prefers_videos = False

    def __init__(
        self, weights: Path, spec: ModelSpec, feature_loader: FeatureLoader, *, can_extract: bool
    ) -> None:
        assert spec.feature_config is not None
        self._weights, self._classes = weights, spec.classes
        self.default_min_score = DEFAULT_MIN_SCORE if spec.rescoring else UNCALIBRATED_MIN_SCORE
        self._loader, self._can_extract = feature_loader, can_extract
        self._search_text = EmbeddedTextSearch(feature_loader)
        self._requirements = FeatureRequirements(spec.feature_config, spec.input_dim, str(weights))

    def resolve_actions(self, actions: list[Action]) -> list[Action]:
        """Return the distinct classes that `actions` name, or all classes without `actions`.

        Raises:
            UsageError: An action matches no single class, or has exemplars or negative queries.
        """
        if any(action.exemplars or action.negative_texts for action in actions):
            raise UsageError("--like and --not need a search by text; omit --weights")
        class_by_action = {
            action.name: find_closest_class(action.name, self._classes) for action in actions
        }
        for name, class_name in class_by_action.items():
            if name != class_name:
                logging.getLogger(__name__).info('"%s" is taken as the class %s', name, class_name)
        class_names = dict.fromkeys(class_by_action.values() or self._classes)
        return [Action(class_name, "") for class_name in class_names]

    def search(self, sources: Sources, actions: list[Action]) -> Iterator[VideoDetections]:
        """Yield the detections of each of `sources`, in order. Feature files are batched."""
        from mqcli.detectors.inference import detect_moments

        labels = {action.name: self._classes.index(action.name) for action in actions}
        with self._loader.look_ahead.read_ahead(sources) as upcoming_sources:
            for batch in self._iter_batches(upcoming_sources):
                parts_by_source = [
                    source.features.split_into_intact_parts() if source.features else []
                    for source in batch
                ]
                all_parts = list(chain.from_iterable(parts_by_source))
                part_moments = iter(detect_moments(all_parts, self._detector, self._search_text))
                # A list, so that the files are checked before the caller can change one.
                yield from [
                    _build_detections(source, list(islice(part_moments, len(parts))), labels)
                    for source, parts in zip(batch, parts_by_source, strict=True)
                ]

    def get_detector_input(self, source: Source, action: Action) -> DetectorInput:
        """Return the detector, the features of `source`, and the class index of `action`."""
        features, _ = self._loader.load_features(source, self._requirements)
        pooling_steps = self._detector.spec.pooling_steps
        embeddings = pool_steps(features.embeddings, pooling_steps)
        return DetectorInput(
            features.timeline.pool(pooling_steps),
            self._detector,
            get_window=lambda start, end: embeddings[start:end],
            label=self._classes.index(action.name),
        )

    def _iter_batches(self, sources: Sources) -> Iterator[list[_LoadedSource]]:
        """Yield enough feature files to saturate the device. A video or an error ends a batch.

        While the caller processes a full batch, a thread reads the feature files of the next.
        Videos are loaded by the calling thread, when their turn comes.
        """
        from mqcli.detectors.inference import get_saturating_video_count

        device, executor = self._detector.device, ThreadPoolExecutor(max_workers=1)
        max_sources = _MAX_CUDA_BATCH_SOURCES if device.type == "cuda" else _MAX_BATCH_SOURCES
        remaining, batch, batch_steps = iter(sources), [], 0
        upcoming: deque[tuple[Source | FileError, Future[_LoadedSource] | None]] = deque()
        try:
            while True:
                source, future = upcoming.popleft() if upcoming else (next(remaining, None), None)
                if source is None:
                    break
                batch.append(loaded := future.result() if future else self._load_source(source))
                batch_steps += len(loaded.features.embeddings) if loaded.features else 0
                if _is_feature_file(source) and not loaded.error:
                    # The next sources are assumed to be as long as these.
                    capacity = get_saturating_video_count(ceil(batch_steps / len(batch)), device)
                    if len(batch) < min(capacity, max_sources):
                        continue
                    last = upcoming[-1][0] if upcoming else source
                    while (
                        len(upcoming) < len(batch)
                        and _is_feature_file(last)
                        and _has_successor(last)
                    ):
                        if (item := next(remaining, None)) is None:
                            break
                        is_file = _is_feature_file(item)
                        future = executor.submit(self._load_source, item) if is_file else None
                        upcoming.append((last := item, future))
                yield batch
                batch, batch_steps = [], 0
            yield batch
        finally:
            executor.shutdown(cancel_futures=True)

    def _load_source(self, source: Source | FileError) -> _LoadedSource:
        if isinstance(source, FileError):
            return _LoadedSource(source.path, None, source)
        if source.is_video and not self._can_extract:
            cause = f"{self._weights} was trained on another tool's features"
            advice = "pass such feature files, or name their --backbone"
            return _LoadedSource(source.name, None, FileError(source.name, f"{cause}; {advice}"))
        try:
            snapshot = None if source.is_video else FileSnapshot(source.path)
            features, error = self._loader.load_features(source, self._requirements, snapshot)
            return _LoadedSource(source.name, features, error, source.video, snapshot)
        except (FileError, DownloadError) as error:
            return _LoadedSource(source.name, None, error)

    @cached_property
    def _detector(self) -> Detector:
        from mqcli.detectors.weights import load_inference_detector

        return load_inference_detector(self._weights, self._loader.device)


def _has_successor(source: Source | FileError) -> bool:
    return isinstance(source, Source) and source.has_successor


def _is_feature_file(source: Source | FileError) -> bool:
    return isinstance(source, Source) and not source.is_video


def _build_detections(
    source: _LoadedSource, part_moments: list[Moments], labels: dict[str, int]
) -> VideoDetections:
    """`part_moments` holds the moments of each intact part of `source`."""
    name, features, source_error, video, snapshot = source
    if not features:
        return VideoDetections(name, {}, source_error)
    if snapshot:
        try:
            snapshot.require_unchanged()
        except FileError as error:
            return VideoDetections(name, {}, error)
    timeline, by_name = features.timeline, Moments.concatenate(part_moments).split_by_label(labels)
    by_action = {action: ActionDetections(moments, timeline) for action, moments in by_name.items()}
    return VideoDetections(name, by_action, source_error, video)
