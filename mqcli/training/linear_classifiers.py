"""Linear classifiers of feature vectors that are fitted without gradient descent."""

import numpy as np

from mqcli.training.dataset import Dataset
from mqcli.utils.arrays import FloatArray

# With a larger scale, scores would saturate and no longer rank moments.
_LOGIT_SCALES = np.arange(0, 61, 5)
_MIN_GAIN_NATS = 3.0  # a smaller gain in log-likelihood can be chance
_MAX_ZERO_SHOT_VIDEOS = 200
_RIDGE_PENALTY = 0.7  # in variances of the features
_MAX_COVARIANCE_STEPS = 100_000


def fit_zero_shot_classifier(dataset: Dataset, class_embeddings: FloatArray) -> FloatArray | None:
    """Return `class_embeddings`, of the class names, as weights of shape (classes, feature_dim).

    They are centred, and scaled to minimize the cross-entropy of the training moments. The result
    is None if the names do not discriminate the classes, as with "class 1" and "class 2".
    """
    weights = class_embeddings - class_embeddings.mean(0)

    similarities, labels = [], []
    video_stride = len(dataset.training) // _MAX_ZERO_SHOT_VIDEOS + 1
    for video in dataset.training[::video_stride]:
        step_similarities = video.load_features().embeddings @ weights.T
        for start, end in video.ground_truth.segments:
            similarities.append(step_similarities[_get_covering_slice(start, end)].mean(0))
        labels += video.ground_truth.labels.tolist()

    # (scales, moments, classes)
    logits = _LOGIT_SCALES[:, None, None] * np.reshape(similarities, (-1, len(weights)))
    target_logits = logits[:, range(len(labels)), labels]
    cross_entropy = (np.logaddexp.reduce(logits, 2) - target_logits).sum(1)
    if cross_entropy[0] - cross_entropy.min() < _MIN_GAIN_NATS:
        return None
    return _LOGIT_SCALES[cross_entropy.argmin()] * weights


def fit_ridge_probe(dataset: Dataset) -> tuple[FloatArray, FloatArray]:
    """Fit a ridge regression from a feature vector to the classes that are active at its step.

    Returns the weights (classes, feature_dim) and the biases (classes,), scaled so that the output
    approximates each class's log-likelihood ratio.
    """
    feature_dim, class_count = len(dataset.mean), len(dataset.classes)
    step_count = sum(video.step_count for video in dataset.training)
    stride = step_count // _MAX_COVARIANCE_STEPS + 1
    gram_matrix, gram_step_count = np.zeros((feature_dim, feature_dim)), 0
    class_sums, class_step_counts = np.zeros((feature_dim, class_count)), np.zeros(class_count)
    for video in dataset.training:
        embeddings, moments = video.load_features().embeddings, video.ground_truth
        inputs = ((embeddings - dataset.mean) / dataset.std).astype(np.float32)
        targets = np.zeros((len(inputs), class_count), np.float32)
        for (start, end), label in zip(moments.segments, moments.labels, strict=True):
            targets[_get_covering_slice(start, end), label] = 1
        subsampled = inputs[::stride]
        gram_matrix += subsampled.T @ subsampled
        gram_step_count += len(subsampled)
        class_sums += inputs.T @ targets
        class_step_counts += targets.sum(0)

    covariance = gram_matrix / gram_step_count + _RIDGE_PENALTY * np.eye(feature_dim)
    coefficients = np.linalg.solve(covariance, class_sums / step_count)
    priors = (class_step_counts + 1) / (step_count + 2)
    weights = (coefficients / (priors * (1 - priors))).T / dataset.std
    return weights, -weights @ dataset.mean


def _get_covering_slice(start: float, end: float) -> slice:
    return slice(int(start), int(np.ceil(end)))
