"""Deriving the model spec and the batch sizes from the training data."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.postprocessing import MAX_FRAGMENT_GAP_STEPS
from mqcli.features.io import FeatureRequirements
from mqcli.moments.moments import Moments
from mqcli.training.batches import list_training_windows
from mqcli.training.calibration import NETWORK_PRIOR_WEIGHTS, PRIOR_WEIGHTS
from mqcli.training.config import TrainingConfig
from mqcli.training.dataset import Dataset
from mqcli.training.options import TrainingOptions

_DEFAULT_WINDOW_SECONDS = 8 * 60
_MIN_WINDOW_STEPS = 32
_MIN_TOP_LEVEL_STEPS = 4
# With many more windows, a detector cannot memorize the order of actions, and splicing only harms.
_SMALL_DATASET_WINDOW_COUNT = 50
_MAX_ADJACENT_FRACTION = 0.05
# Small batches, and several passes per epoch, give a small data set enough updates.
_TARGET_BATCH_STEPS = 768
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 2, 32
# The zero-shot prior counts as this many moments per class, so it fades in a large data set.
_ZERO_SHOT_PRIOR_MOMENTS = 5.0


def resolve_model_spec(
    options: TrainingOptions, dataset: Dataset, requirements: FeatureRequirements
) -> ModelSpec:
    """Complete `options.spec` with the classes and features of `dataset`, and adapt its size.

    The window is limited to the longest training video, so that inference never uses a longer
    window than training did. `dataset` must be pooled as `options` says.
    """
    spec = options.spec
    window_steps = max(video.step_count for video in dataset.training)
    if "clip_steps" not in options.explicit_settings:
        window_steps = min(window_steps, get_default_window_steps(requirements))
    spec = replace(spec, clip_steps=min(max(window_steps, _MIN_WINDOW_STEPS), spec.clip_steps))
    if options.is_adaptive and "levels" not in options.explicit_settings:
        max_levels = 1 + int(math.log2(spec.clip_steps / _MIN_TOP_LEVEL_STEPS))
        spec = replace(spec, levels=min(spec.levels, max_levels))
    if _is_small_dataset(dataset, spec) and "probe" not in options.explicit_settings:
        spec = replace(spec, probe=False)  # it would overfit to the scenes, not fit the actions
    return replace(
        spec,
        input_dim=requirements.feature_dim,
        classes=dataset.classes,
        feature_config=requirements.config,
        rescoring=PRIOR_WEIGHTS if spec.sequence_model else NETWORK_PRIOR_WEIGHTS,
    )


def get_default_window_steps(requirements: FeatureRequirements) -> int:
    """Return the steps of 8 minutes. A time range also has a partial step at each end."""
    return int(_DEFAULT_WINDOW_SECONDS / requirements.config.step_seconds) + 2


def resolve_decoding(options: TrainingOptions, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
    """Switch `spec` to decoding="joined" if the detector is likely to fragment moments.

    With temporal differences and a small data set, it ends a moment at every shot boundary.
    Fragments are not joined if the annotations themselves have adjacent moments of one class.
    """
    if spec.decoding != "sharp" or "decoding" in options.explicit_settings:
        return spec
    if not (spec.use_temporal_differences and _is_small_dataset(dataset, spec)):
        return spec
    is_adjacent = np.concatenate(
        [_find_adjacent_moments(video.ground_truth) for video in dataset.training]
    )
    return spec if is_adjacent.mean() > _MAX_ADJACENT_FRACTION else replace(spec, decoding="joined")


def _find_adjacent_moments(moments: Moments) -> NDArray[np.bool_]:
    """Return a mask of the moments that are next to, or overlap, another of their class."""
    starts, ends, labels = moments.starts, moments.ends, moments.labels
    gaps = np.maximum.outer(starts, starts) - np.minimum.outer(ends, ends)
    is_adjacent = (gaps <= MAX_FRAGMENT_GAP_STEPS) & np.equal.outer(labels, labels)
    return is_adjacent.sum(1) > 1  # the diagonal is always true


def _is_small_dataset(dataset: Dataset, spec: ModelSpec) -> bool:
    return len(list_training_windows(dataset, spec)) <= _SMALL_DATASET_WINDOW_COUNT


def resolve_training_config(
    options: TrainingOptions, spec: ModelSpec, dataset: Dataset, epoch_count: int | None
) -> TrainingConfig:
    """Complete `options.config` for `dataset`. `epoch_count` defaults to that of the preset."""
    config, windows = options.config, list_training_windows(dataset, spec)
    if "splicing" not in options.explicit_settings:
        factor = min(_SMALL_DATASET_WINDOW_COUNT / len(windows), 1)
        config = replace(config, splicing=config.splicing * factor)

    batch_size = config.batch_size
    if options.preset.adapt_batches:
        total_steps = sum(window.end - window.start for window in windows)
        batch_size = max(round(_TARGET_BATCH_STEPS * len(windows) / total_steps), _MIN_BATCH_SIZE)
        batch_size = min(batch_size, len(windows), _MAX_BATCH_SIZE)
    if options.preset.use_open_vocabulary:
        loss_weight = _ZERO_SHOT_PRIOR_MOMENTS / dataset.moments_per_class
        config = replace(config, zero_shot_loss_weight=loss_weight)

    epoch_count = epoch_count or config.epoch_count
    batch_count = math.ceil(len(windows) / batch_size)
    update_count = epoch_count * max(batch_count, config.min_updates_per_epoch)
    return replace(
        config, epoch_count=epoch_count, update_count=update_count, batch_size=batch_size
    )
