"""Fitting a `SequenceModel` in closed form: linear discriminants, durations and transitions."""

from typing import NamedTuple

import numpy as np

from mqcli.detectors.sequence_model import SceneFilter, SequenceModel, compute_trends
from mqcli.moments.moments import Moments
from mqcli.training.dataset import Dataset, LabeledVideo
from mqcli.training.transitions import estimate_transitions
from mqcli.utils.arrays import FloatArray

# In variances of the features. The second counts per dimension and independent sample.
_MIN_RIDGE_PENALTY, _RIDGE_PENALTY_PER_DIM = 1.5, 0.6
# The steps of a moment are correlated, so their log-likelihoods are scaled: a typical training
# moment then favours its own class by this many nats.
_MOMENT_EVIDENCE_NATS = 16.0
# How many independent observations of its class name a moment counts as.
_TEXT_OBSERVATION_COUNT = 3.0
_MIN_GAP_STEPS = 1.0
_OVERLAP_TOLERANCE, _MIN_EXCLUSIVITY = 0.5, 0.15
_MAX_COVARIANCE_STEPS = 100_000
_MIN_VARIANCE = 1e-12


class _Statistics(NamedTuple):
    """Of the features less the scene, and of their trends. The last class is the background."""

    step_counts: FloatArray  # (classes + 1,)
    class_means: FloatArray  # (2, classes + 1, feature_dim)
    second_moments: FloatArray  # (2, feature_dim, feature_dim)


def fit_sequence_model(dataset: Dataset) -> SequenceModel:
    """Fit the model to `dataset.training`.

    With `dataset.text_space`, the class names add evidence, and the discriminants use only its
    principal axes, where a few examples generalize further.
    """
    ground_truth = [video.ground_truth for video in dataset.training]
    class_steps = _estimate_durations(Moments.concatenate(ground_truth), len(dataset.classes))
    moment_steps = float(class_steps.mean())
    scene_steps = max(video.step_count for video in dataset.training)
    scene_filter = SceneFilter(scene_steps, 1 - measure_class_concentration(dataset), moment_steps)
    statistics = _accumulate_statistics(dataset, scene_filter)

    axes = dataset.text_space.whitening_matrix if dataset.text_space else None
    weights, biases = _fit_discriminants(statistics, axes, moment_steps)
    if dataset.text_space:
        text_weights, text_biases = _fit_text_evidence(
            statistics, dataset.text_space.class_embeddings
        )
        weights[0, :, :-1] += text_weights
        biases[:-1] += text_biases

    # Between two verdicts, other moments may have gone unreviewed.
    complete = [video for video in dataset.training if video.label_mask is None]
    gaps = np.concatenate([[], *map(_measure_gaps, complete)])
    long_gaps = gaps[gaps >= _MIN_GAP_STEPS]
    parameters = SequenceModel(
        weights=weights / moment_steps,
        biases=biases / moment_steps,
        mean=dataset.mean,
        transitions=estimate_transitions(
            [video.ground_truth for video in complete], len(dataset.classes)
        ),
        duration_steps=np.r_[class_steps, np.r_[long_gaps, moment_steps].mean()],
        gap_probability=np.array((len(long_gaps) + 1) / (len(gaps) + 2)),
        scene_steps=np.array(scene_steps, float),
        max_scene_weight=np.array(scene_filter.max_weight),
        exclusivity=_measure_exclusivity(dataset),
    )
    return SequenceModel(*(array.astype(np.float32) for array in parameters))


def measure_class_concentration(dataset: Dataset) -> float:
    """Return the probability that two steps of one training video show the same class."""
    fractions = (_build_step_labels(v, len(dataset.classes)).mean(0)[:-1] for v in dataset.training)
    return float(np.mean([values @ values for values in fractions]))


def _measure_exclusivity(dataset: Dataset) -> FloatArray:
    """Return the squared fraction of each class's time in which no other class is active."""
    alone_steps, total_steps = np.zeros((2, len(dataset.classes)))
    for video in dataset.training:
        coverage = _compute_coverage(video, len(dataset.classes))
        alone_steps += (coverage.sum(1) <= 1 + _OVERLAP_TOLERANCE) @ coverage
        total_steps += coverage.sum(0)
    return np.square(alone_steps / total_steps.clip(min=1e-6)).clip(min=_MIN_EXCLUSIVITY)


def _estimate_durations(moments: Moments, class_count: int) -> FloatArray:
    """Return each class's geometric mean length, with one more moment of the overall mean."""
    logs = np.log((moments.ends - moments.starts).clip(min=1))
    sums = np.bincount(moments.labels, logs, class_count) + logs.mean()
    return np.exp(sums / (np.bincount(moments.labels, minlength=class_count) + 1))


def _measure_gaps(video: LabeledVideo) -> FloatArray:
    """Return the unannotated steps before each moment, and after the last."""
    moments = video.ground_truth[video.ground_truth.starts.argsort()]
    return np.r_[moments.starts, video.step_count] - np.r_[0, np.maximum.accumulate(moments.ends)]


def _compute_coverage(video: LabeledVideo, class_count: int) -> FloatArray:
    """Return the fraction of each step that each class covers: (steps, classes)."""
    coverage, moments = np.zeros((video.step_count, class_count), np.float32), video.ground_truth
    for (start, end), label in zip(moments.segments, moments.labels, strict=True):
        steps = np.arange(int(start), min(int(np.ceil(end)), video.step_count))
        coverage[steps, label] += np.minimum(steps + 1, end) - np.maximum(steps, start)
    return coverage.clip(max=1)


def _build_step_labels(video: LabeledVideo, class_count: int) -> FloatArray:
    """Return (steps, classes + 1), whose rows sum to 1: simultaneous classes share a step.

    Unreviewed steps count towards the background's mean, which a few missed moments barely move.
    """
    coverage = _compute_coverage(video, class_count)
    labels = np.hstack([coverage, (1 - coverage.sum(1, keepdims=True)).clip(min=0)])
    return labels / labels.sum(1, keepdims=True)


def _accumulate_statistics(dataset: Dataset, scene_filter: SceneFilter) -> _Statistics:
    feature_dim, class_count = len(dataset.mean), len(dataset.classes)
    stride = sum(video.step_count for video in dataset.training) // _MAX_COVARIANCE_STEPS + 1
    step_counts, sums = np.zeros(class_count + 1), np.zeros((2, class_count + 1, feature_dim))
    products, product_count = np.zeros((2, feature_dim, feature_dim)), 0
    for video in dataset.training:
        centered = (video.load_features().embeddings - dataset.mean).astype(np.float32)
        inputs = np.stack([scene_filter.remove_scene(centered), compute_trends(centered)])
        labels = _build_step_labels(video, class_count)
        step_counts += labels.sum(0)
        sums += labels.T @ inputs
        sample = inputs[:, ::stride]
        products += sample.mT @ sample
        product_count += sample.shape[1]
    return _Statistics(
        step_counts, sums / step_counts.clip(min=1)[:, None], products / product_count
    )


def _fit_discriminants(
    statistics: _Statistics, axes: FloatArray | None, moment_steps: float
) -> tuple[FloatArray, FloatArray]:
    """Return the weights and biases of shrunk linear discriminants, in nats per moment."""
    step_counts, means, second_moments = statistics
    if axes is not None:
        means, second_moments = means @ axes.T, axes @ second_moments @ axes.T
    dim, priors = means.shape[2], step_counts / step_counts.sum()
    variance = max(np.trace(second_moments, axis1=1, axis2=2).mean() / dim, _MIN_VARIANCE)
    penalty = _MIN_RIDGE_PENALTY + _RIDGE_PENALTY_PER_DIM * dim * moment_steps / step_counts.sum()
    covariances = second_moments - (means.mT * priors) @ means
    weights = np.linalg.solve(covariances + penalty * variance * np.eye(dim), means.mT)

    products = (means @ weights).sum(0)  # (classes + 1, classes + 1)
    norms = products.diagonal()
    # Half of the mean squared Mahalanobis distance between two different classes.
    margin = (priors @ norms - priors @ products @ priors) / max(1 - priors @ priors, _MIN_VARIANCE)
    scale = _MOMENT_EVIDENCE_NATS / margin if margin > _MIN_VARIANCE else 0
    return scale * (weights if axes is None else axes.T @ weights), -scale * norms / 2


def _fit_text_evidence(
    statistics: _Statistics, class_embeddings: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weights and biases of one discriminant that all names share, in nats per moment.

    The names are not fitted, so their separation on the training set is unbiased. Names such as
    "class 3" separate nothing, and get a weight near 0.
    """
    step_counts, (means, _), (second_moments, _) = statistics
    priors = step_counts / step_counts.sum()
    similarities = means @ class_embeddings.T  # (classes + 1, names)
    inside, fractions = similarities.diagonal(), priors[:-1]
    outside = (priors @ similarities - fractions * inside) / (1 - fractions).clip(min=_MIN_VARIANCE)
    variances = np.vecdot(class_embeddings @ second_moments, class_embeddings)
    variance = (variances - fractions * inside**2 - (1 - fractions) * outside**2).mean()
    separation = max(
        np.average(inside - outside, weights=fractions * (1 - fractions) + _MIN_VARIANCE), 0
    )
    slope = _TEXT_OBSERVATION_COUNT * separation / max(variance, _MIN_VARIANCE)
    return slope * class_embeddings.T, -slope * (outside + separation / 2)
