"""Loading and validating annotated videos, which are then served from memory or from disk."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mqcli.annotations.types import LabeledSegment, VideoAnnotation
from mqcli.detectors.text_prior import TextSearch
from mqcli.errors import CorruptVideoError, FileError
from mqcli.evaluation.grouping import group_by_class, stack_segments
from mqcli.extraction.loader import FeatureLoader, get_corruption_error
from mqcli.features.features import Features
from mqcli.features.io import FeatureRequirements, get_tolerance_seconds, validate_duration
from mqcli.features.pooling import pool_steps
from mqcli.features.sources import Source
from mqcli.moments.moments import Moments, compute_containment
from mqcli.training.splits import AnnotatedSource
from mqcli.utils.arrays import FloatArray
from mqcli.utils.limits import MAX_ACTIONS, MAX_FEATURE_DIM
from mqcli.utils.progress import Progress
from mqcli.utils.text import format_list, normalize_label

MAX_IN_MEMORY_BYTES = 2**27  # features beyond this are read again in every epoch
_MAX_OUT_OF_RANGE_FRACTION = 0.25  # of all moments
_MIN_MOMENT_STEPS = 1.0
_MIN_COOCCURRENCE_OVERLAP = 0.5  # of the shorter of two moments
_MIN_VARIANCE = 1e-12
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledVideo:
    """A video, or an Ego4D clip, of a data set."""

    annotation: VideoAnnotation
    load_features: Callable[[], Features]
    step_count: int
    ground_truth: Moments  # in steps; only the classes of the training set
    # (steps, classes): whether the label is known. None if the video is fully annotated.
    label_mask: NDArray[np.bool_] | None = None

    def has_annotations(self, start: int, end: int) -> bool:
        """Return whether any of the steps from `start` to `end` is annotated or reviewed."""
        return self.label_mask is None or bool(self.label_mask[start:end].any())

    def label_moments(self, moments: Moments, classes: Sequence[str]) -> list[LabeledSegment]:
        """Return `moments`, which are in seconds, as predictions for this video."""
        rows = zip(moments.labels, moments.segments.tolist(), moments.scores.tolist(), strict=True)
        return [
            LabeledSegment(self.annotation.name, classes[label], start, end, score)
            for label, (start, end), score in rows
        ]

    def pool(self, group_size: int) -> LabeledVideo:
        """Return the video in steps of `group_size` steps. Its features keep their timeline."""
        if group_size == 1:
            return self

        def load_features() -> Features:
            features = self.load_features()
            return replace(features, embeddings=pool_steps(features.embeddings, group_size))

        step_count = math.ceil(self.step_count / group_size)
        moments, mask = self.ground_truth, self.label_mask
        segments = _pad_segments(moments.segments / group_size, step_count)
        mask = None if mask is None else pool_steps(mask.astype(np.float32), group_size) > 0
        pooled_moments = replace(moments, segments=segments)
        return LabeledVideo(self.annotation, load_features, step_count, pooled_moments, mask)


class TextSpace(NamedTuple):
    """What the text encoder of an open-vocabulary backbone tells about a data set's features."""

    class_embeddings: FloatArray  # (classes, feature_dim): of the class names
    whitening_matrix: FloatArray  # see `BackgroundPrompts`
    search: TextSearch


@dataclass(frozen=True)
class Dataset:
    """Training and validation videos, with statistics of the training features."""

    training: list[LabeledVideo]
    validation: list[LabeledVideo]
    classes: tuple[str, ...]
    mean: FloatArray  # (feature_dim,)
    std: float  # pooled over all dimensions
    digest: str  # of all features and annotations
    corruption_errors: Sequence[FileError]  # of videos that could only be decoded in part
    zero_shot_weights: FloatArray | None = None  # see `fit_zero_shot_classifier`
    text_space: TextSpace | None = None

    def count_moments(self) -> NDArray[np.intp]:
        """Return the number of training moments of each class."""
        labels = np.concatenate([video.ground_truth.labels for video in self.training])
        return np.bincount(labels, minlength=len(self.classes))

    def pool(self, group_size: int) -> Dataset:
        """Return the data set with pooled training videos. A detector pools its own input."""
        videos = [video.pool(group_size) for video in self.training]
        byte_count = 4 * len(self.mean) * sum(video.step_count for video in videos)
        if group_size > 1 and byte_count <= MAX_IN_MEMORY_BYTES:
            videos = [replace(video, load_features=cache(video.load_features)) for video in videos]
        return replace(self, training=videos)

    @property
    def moments_per_class(self) -> float:
        """The mean number of training moments of a class."""
        return sum(len(video.ground_truth) for video in self.training) / len(self.classes)


def build_dataset(
    training: Sequence[AnnotatedSource],
    validation: Sequence[AnnotatedSource],
    loader: FeatureLoader,
    requirements: FeatureRequirements,
    progress: Progress,
) -> Dataset:
    """Load the features of every source once, and check them against their annotations.

    Raises:
        FileError: A source is unreadable, a size limit is exceeded, or the annotated times do
            not fit the durations.
        MqError: The features of a source do not meet `requirements`.
    """
    classes = _list_classes(training)
    feature_dim, step_seconds = requirements.feature_dim, requirements.config.step_seconds
    if feature_dim > MAX_FEATURE_DIM:
        cause = f"its feature vectors are {feature_dim:,} wide; the limit is {MAX_FEATURE_DIM:,}"
        raise FileError(training[0][1].display_path, cause)
    class_indices = {normalize_label(name): index for index, name in enumerate(classes)}

    videos: list[LabeledVideo] = []
    corruption_errors: list[FileError] = []
    out_of_range: list[str] = []
    total_bytes, digest = 0, hashlib.sha256()
    feature_sum, square_sum = np.zeros(feature_dim), 0.0
    with (
        progress("Loading features", len(training) + len(validation)) as report,
        loader.look_ahead.read_ahead([*training, *validation], itemgetter(1)) as pairs,
    ):
        for index, (annotation, source) in enumerate(pairs):
            load = partial(_load_features, loader, source, requirements)
            features = load()
            if corruption := get_corruption_error(features, source.display_path):
                _LOG.warning("%s", corruption)
                corruption_errors.append(corruption)
            if source.span_seconds and not (source.is_video or source.is_native_features):
                validate_duration(source, features, annotation.duration_seconds)
            out_of_range += _describe_out_of_range_moments(annotation, features)

            embeddings = np.array(features.embeddings, order="C")  # a copy keeps no file mapped
            digest.update(embeddings.data)
            # Values only, with no class names. Checkpoints of earlier releases hash six fields.
            fields = annotation[:6] if annotation.rejected is None else annotation
            digest.update(json.dumps(fields).encode())
            if index < len(training):
                feature_sum += embeddings.sum(0, np.float64)
                square_sum += np.square(embeddings, dtype=np.float64).sum()

            total_bytes += embeddings.nbytes
            # A corrupt video is never cached, so each load would extract its features again.
            if total_bytes <= MAX_IN_MEMORY_BYTES or corruption:
                load = partial(replace, replace(features, embeddings=embeddings))
            ground_truth = _convert_to_steps(annotation.moments, features, class_indices)
            label_mask = _build_label_mask(annotation, features, class_indices)
            videos.append(LabeledVideo(annotation, load, len(embeddings), ground_truth, label_mask))
            report(index + 1)
    _validate_moment_times(videos, out_of_range, step_seconds)
    _label_exclusive_classes(videos[: len(training)], len(classes))

    step_count = sum(video.step_count for video in videos[: len(training)])
    mean = feature_sum / step_count
    variance = square_sum / step_count / feature_dim - np.square(mean).mean()
    return Dataset(
        training=videos[: len(training)],
        validation=videos[len(training) :],
        classes=classes,
        mean=mean,
        std=float(np.sqrt(max(variance, _MIN_VARIANCE))),
        digest=digest.hexdigest(),
        corruption_errors=corruption_errors,
    )


def _list_classes(training: Sequence[AnnotatedSource]) -> tuple[str, ...]:
    groups = group_by_class(moment for annotation, _ in training for moment in annotation.moments)
    if len(groups) > MAX_ACTIONS:
        cause = f"name {len(groups):,} actions; the limit is {MAX_ACTIONS:,}"
        raise FileError("the annotations", cause)
    return tuple(sorted(moments[0].label.strip() for moments in groups.values()))


def _load_features(
    loader: FeatureLoader, source: Source, requirements: FeatureRequirements
) -> Features:
    features, error = loader.load_features(source, requirements)
    if error and not isinstance(error, CorruptVideoError):
        raise error
    return features


def _convert_to_steps(
    moments_of_video: list[LabeledSegment], features: Features, class_indices: dict[str, int]
) -> Moments:
    """Convert the moments of known classes that start within `features` to steps."""
    entries = [
        moment
        for moment in moments_of_video
        if normalize_label(moment.label) in class_indices
        and moment.start_seconds < features.duration_seconds
    ]
    labels = [class_indices[normalize_label(entry.label)] for entry in entries]
    moments_in_seconds = Moments.from_segments(stack_segments(entries), labels=labels)
    moments = features.timeline.to_steps(moments_in_seconds)
    segments = _pad_segments(moments.segments, len(features.embeddings))
    moments = replace(moments, segments=segments)
    if not features.corrupt_ranges:
        return moments
    # The steps of a corrupt range do not show the action, so they count as background.
    spans = features.find_intact_spans()
    parts = Moments.concatenate([replace(moments, segments=segments.clip(*span)) for span in spans])
    return parts[parts.ends > parts.starts]


def _pad_segments(segments: FloatArray, step_count: int) -> FloatArray:
    """Extend short `segments` within the video, because they would match no anchor."""
    padding = (_MIN_MOMENT_STEPS - np.diff(segments)).clip(min=0) / 2
    return (segments + padding * (-1, 1)).clip(0, step_count)


def _build_label_mask(
    annotation: VideoAnnotation, features: Features, class_indices: dict[str, int]
) -> NDArray[np.bool_] | None:
    if annotation.rejected is None:
        return None
    reviewed = _convert_to_steps(annotation.moments + annotation.rejected, features, class_indices)
    label_mask = np.zeros((len(features.embeddings), len(class_indices)), bool)
    for (start, end), label in zip(reviewed.segments, reviewed.labels.tolist(), strict=True):
        label_mask[int(start) : int(np.ceil(end)), label] = True
    return label_mask


def _label_exclusive_classes(videos: Sequence[LabeledVideo], class_count: int) -> None:
    """Extend each `label_mask`: an accepted moment is a negative example of the other classes.

    Without these, a detector confuses the classes. Two classes are exempt if their moments overlap
    anywhere in `videos`.
    """
    masks = [(video.label_mask, video) for video in videos if video.label_mask is not None]
    if not masks:
        return
    is_exclusive = np.ones((class_count, class_count), bool)
    for video in videos:
        segments, labels = video.ground_truth.segments, video.ground_truth.labels
        rows, columns = np.nonzero(
            compute_containment(segments, segments) >= _MIN_COOCCURRENCE_OVERLAP
        )
        is_exclusive[labels[rows], labels[columns]] = False
    for label_mask, video in masks:
        moments = video.ground_truth
        for (start, end), label in zip(moments.segments, moments.labels.tolist(), strict=True):
            label_mask[int(start) : int(np.ceil(end))] |= is_exclusive[label]


def _describe_out_of_range_moments(annotation: VideoAnnotation, features: Features) -> list[str]:
    duration = features.duration_seconds
    tolerance = get_tolerance_seconds(features.config.step_seconds)
    return [
        f"{annotation.name} at {moment.end_seconds:g} s of {duration:.1f} s"
        for moment in annotation.moments
        if moment.start_seconds >= duration or moment.end_seconds > duration + tolerance
    ]


def _validate_moment_times(
    videos: Sequence[LabeledVideo], out_of_range: list[str], step_seconds: float
) -> None:
    """Detect a wrong time unit or step: many moments are `out_of_range`, or most are too short."""
    moments = [moment for video in videos for moment in video.annotation.moments]
    if out_of_range:
        cause = (
            f"{len(out_of_range)} of {len(moments)} moments run past their video's end "
            f"({format_list(out_of_range, 2)})"
        )
        if len(out_of_range) > _MAX_OUT_OF_RANGE_FRACTION * len(moments):
            advice = f"check that times are in seconds, and --step-seconds ({step_seconds:.4g})"
            raise FileError("the annotations", f"{cause}; {advice}")
        _LOG.warning("%s; they are clipped to the video", cause)
    if np.median(np.diff(stack_segments(moments))) < step_seconds:
        _LOG.warning(
            "most moments are shorter than one step (%.4g s); check their unit and --step-seconds",
            step_seconds,
        )
