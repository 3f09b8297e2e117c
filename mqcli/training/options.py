"""Parsing and validation of --model, --schedule and --set."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.model import Detector, list_settings
from mqcli.detectors.presets import HEAD_SETTINGS, MODELS, Settings
from mqcli.detectors.settings import normalize_setting_names, validate_settings
from mqcli.errors import UsageError
from mqcli.training.config import SCHEDULES, TRAINING_SETTING_NAMES, TrainingConfig, TrainingPreset
from mqcli.utils.text import get_choice, normalize_option_name

_MAX_PARAMETER_COUNT = 10**9


@dataclass(frozen=True)
class TrainingOptions:
    """The validated options of a run, before `auto_config` adapts them to the data set."""

    model: str
    preset: TrainingPreset
    spec: ModelSpec  # `input_dim` and `classes` are placeholders
    config: TrainingConfig
    explicit_settings: frozenset[str]  # the names in --set; only clip_steps is still reduced
    is_adaptive: bool  # see `adapt_options`; also drops the levels that are too coarse


def parse_training_options(model: str | None, schedule: str, settings: Settings) -> TrainingOptions:
    """Merge `settings` over the presets `model` (default: that of `schedule`) and `schedule`.

    The detector is built without weights, so that errors precede hours of feature extraction.

    Raises:
        UsageError: A name or value is invalid, or the detector cannot be built or is too large.
    """
    preset = get_choice("schedule", schedule, SCHEDULES)
    model = normalize_option_name(model or preset.default_model)
    merged: dict[str, Any] = {**preset.defaults, **get_choice("model", model, MODELS)}
    raw_settings = normalize_setting_names(settings)

    default_head = merged.get("head", ModelSpec.head)
    head = normalize_option_name(str(raw_settings.get("head", default_head)))
    description = model
    if head != default_head:
        merged |= get_choice("head", head, HEAD_SETTINGS)
        description = f"{model} with the head {head}"

    pyramid = merged.get("pyramid", ModelSpec.pyramid)
    valid_names = {*list_settings(pyramid, head), *TRAINING_SETTING_NAMES}
    explicit = validate_settings(
        raw_settings, (ModelSpec, TrainingConfig), valid_names, description
    )
    merged |= {**preset.overrides, **explicit}

    is_adaptive = merged.pop("is_adaptive", False)
    hyperparameters = {name: merged.pop(name) for name in TRAINING_SETTING_NAMES if name in merged}
    config = replace(preset.config, **hyperparameters)
    spec = _build_spec(model, merged)
    return TrainingOptions(model, preset, spec, config, frozenset(explicit), is_adaptive)


def _build_spec(model: str, settings: dict[str, Any]) -> ModelSpec:
    try:
        spec = ModelSpec(input_dim=2, classes=("",), **settings)
        with torch.device("meta"):
            parameter_count = sum(parameter.numel() for parameter in Detector(spec).parameters())
    except ValueError as error:
        raise UsageError(f"{model} cannot be built: {error}") from error
    if parameter_count > _MAX_PARAMETER_COUNT:
        cause = f"{model} would have {parameter_count:,} parameters"
        raise UsageError(f"{cause}; the limit is {_MAX_PARAMETER_COUNT:,}")
    return spec
