"""Running a detector on held-out videos: its mAP, and the calibration of its scores."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain

from mqcli.annotations.types import LabeledSegment
from mqcli.detectors.config import RescoringWeights
from mqcli.detectors.inference import collect_evidence, detect_moments
from mqcli.detectors.model import Detector
from mqcli.detectors.text_prior import TextSearch
from mqcli.evaluation.average_precision import compute_mean_average_precision
from mqcli.evaluation.coverage import drop_unreviewed
from mqcli.features.features import Features
from mqcli.training.calibration import CalibrationCase, fit_rescoring_weights
from mqcli.training.dataset import Dataset, LabeledVideo

_BATCH_SIZE = 16  # videos
_MAX_CALIBRATION_VIDEOS = 200
_HELD_OUT_INTERVAL, _MIN_VIDEO_COUNT = 5, 3  # one video in five is held out, from the third on


def compute_validation_map(
    detector: Detector, videos: Sequence[LabeledVideo], search_text: TextSearch | None = None
) -> float:
    """Return the mAP of `detect_moments` on `videos` in percent, averaged over the tIoUs."""
    predictions: list[LabeledSegment] = []
    for batch, features in _iter_batches(videos):
        detections = detect_moments(features, detector, search_text)
        for video, moments in zip(batch, detections, strict=True):
            predictions += video.label_moments(moments, detector.spec.classes)
    predictions = drop_unreviewed(predictions, [video.annotation for video in videos])
    ground_truth = [moment for video in videos for moment in video.annotation.moments]
    return float(compute_mean_average_precision(predictions, ground_truth).mean())


def split_for_calibration(dataset: Dataset) -> tuple[Dataset, list[LabeledVideo]]:
    """Return `dataset` without one training video in five, and those videos.

    A video stays if it has the last moments of a class, which could otherwise not be detected.
    """
    counts = Counter(chain.from_iterable(set(v.ground_truth.labels) for v in dataset.training))
    kept, held_out = [], list[LabeledVideo]()
    for number, video in enumerate(dataset.training, _HELD_OUT_INTERVAL - _MIN_VIDEO_COUNT + 1):
        labels = set(video.ground_truth.labels)
        is_due = len(held_out) < min(number // _HELD_OUT_INTERVAL, _MAX_CALIBRATION_VIDEOS)
        if is_due and all(counts[label] > 1 for label in labels):
            counts.subtract(labels)
            held_out.append(video)
        else:
            kept.append(video)
    return replace(dataset, training=kept), held_out


def calibrate_scores(
    detector: Detector,
    videos: Sequence[LabeledVideo],
    prior: RescoringWeights,
    search_text: TextSearch | None,
) -> RescoringWeights:
    """Return `prior` updated by the results of `detector` on `videos`, which it has not seen."""
    cases = []
    sample = videos[:: math.ceil(len(videos) / _MAX_CALIBRATION_VIDEOS)]
    for batch, features in _iter_batches(sample):
        all_evidence = collect_evidence(features, detector, search_text)
        for video, evidence in zip(batch, all_evidence, strict=True):
            pooled = video.pool(detector.spec.pooling_steps)
            cases.append(CalibrationCase(evidence, pooled.ground_truth, pooled.label_mask))
    return fit_rescoring_weights(cases, prior)


def _iter_batches(
    videos: Sequence[LabeledVideo],
) -> Iterator[tuple[Sequence[LabeledVideo], list[Features]]]:
    for batch in batched(videos, _BATCH_SIZE, strict=False):
        yield batch, [video.load_features() for video in batch]
