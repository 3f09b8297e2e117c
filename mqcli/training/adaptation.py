"""The settings that the default model derives from the size and the moments of its data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from mqcli.moments.moments import Moments
from mqcli.training.dataset import Dataset
from mqcli.training.options import TrainingOptions
from mqcli.training.sequence_fit import measure_class_concentration

# Long recordings are pooled while their moments keep these lengths: the median of all moments, that
# of a short class, and that of the shortest.
_MIN_LENGTH_STEPS = np.array([8, 2.5, 0.75])
_SHORT_CLASS_QUANTILE = 0.1
_MAX_POOLING_STEPS = 16
# Centring removes the scene, for which the augmentation's noise is only a slow substitute.
_CENTERED_SETTINGS = {"centering_steps": 16.0, "noise": 0.0}
_MAX_CENTERED_CONCENTRATION = 0.25  # above it, a window's mean is largely that of one class
_POOLED_EPOCH_COUNT = 10
# With fewer moments than this, a larger network is slower and no more accurate.
_COMPACT_MOMENT_COUNT = 2000
_COMPACT_SETTINGS = {"width": 96, "mlp_width": 192, "embedding": "linear", "learning_rate": 3e-3}
_WIDTH_SETTING_NAMES = ("width", "heads", "norm_groups")  # the others must divide the width
# A network memorizes a handful of moments or videos in few updates. These are per epoch.
_UPDATES_PER_MOMENT, _UPDATES_PER_VIDEO, _MIN_UPDATE_COUNT = 0.25, 1.5, 6
# The sequence model's time per step, and to fit, is quadratic in these.
_MAX_SEQUENCE_CLASS_COUNT, _MAX_SEQUENCE_FEATURE_DIM = 1000, 4608


def adapt_options(options: TrainingOptions, dataset: Dataset, window_steps: int) -> TrainingOptions:
    """Return `options` with the settings that suit `dataset`, unless --set or --schedule has them.

    A recording is long if it exceeds `window_steps`.
    """
    moments = Moments.concatenate([video.ground_truth for video in dataset.training])
    settings: dict[str, Any] = {}
    has_few_moments = len(moments) < _COMPACT_MOMENT_COUNT
    if has_few_moments and options.explicit_settings.isdisjoint(_WIDTH_SETTING_NAMES):
        settings |= _COMPACT_SETTINGS
    if np.median([video.step_count for video in dataset.training]) > window_steps:
        settings["pooling_steps"] = _select_pooling_steps(moments)
        if measure_class_concentration(dataset) <= _MAX_CENTERED_CONCENTRATION:
            settings |= _CENTERED_SETTINGS
        if options.preset.adapt_batches and has_few_moments:
            settings["epoch_count"] = _POOLED_EPOCH_COUNT
    if (
        len(dataset.classes) > _MAX_SEQUENCE_CLASS_COUNT
        or len(dataset.mean) > _MAX_SEQUENCE_FEATURE_DIM
    ):
        settings["sequence_model"] = False
    limit = min(_UPDATES_PER_MOMENT * len(moments), _UPDATES_PER_VIDEO * len(dataset.training))
    update_count = max(int(limit), _MIN_UPDATE_COUNT)
    settings["min_updates_per_epoch"] = min(update_count, options.config.min_updates_per_epoch)

    names = settings.keys() - options.explicit_settings - options.preset.overrides.keys()
    config_names = names & vars(options.config).keys()
    return replace(
        options,
        spec=replace(options.spec, **{name: settings[name] for name in names - config_names}),
        config=replace(options.config, **{name: settings[name] for name in config_names}),
    )


def _select_pooling_steps(moments: Moments) -> int:
    lengths = moments.ends - moments.starts
    medians = [np.median(lengths[moments.labels == label]) for label in np.unique(moments.labels)]
    short_steps = np.quantile(medians, _SHORT_CLASS_QUANTILE, method="lower")
    limits = np.array([np.median(lengths), short_steps, min(medians)]) / _MIN_LENGTH_STEPS
    return int(np.clip(limits.min(), 1, _MAX_POOLING_STEPS))
