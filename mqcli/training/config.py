"""Hyperparameters of training, and the presets that --schedule selects. Imports no torch."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from mqcli.detectors.config import Ratio
from mqcli.detectors.presets import DEFAULT_MODEL, Settings

# The fields of TrainingConfig that --set accepts. The `origin` header of weights records them.
TRAINING_SETTING_NAMES = (
    "learning_rate",
    "weight_decay",
    "averaging",
    "splicing",
    "stretch",
    "noise",
    "self_stitching",
)
_WARMUP_FRACTION = 0.05
_STEP_DECAY_FACTOR = 0.1


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The hyperparameters of a run that are not part of the model. The optimizer is AdamW."""

    # Duration and batches. `resolve_training_config` derives the sizes from the data set.
    epoch_count: int = 20
    update_count: int = 0  # over all epochs
    min_updates_per_epoch: int = 24  # a small data set is repeated
    batch_size: int = 1  # in windows
    shift_windows: bool = True  # by a random offset, within a video that is longer than a window
    bucket_by_length: bool = True
    # Without validation videos, some training videos calibrate the scores after this fraction of
    # the epochs, and are trained on only from then on.
    held_out_fraction: float = 0.6

    # Optimization.
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 3e-4
    learning_rate_decay: Literal["cosine", "step"] = "cosine"
    weight_decay: Annotated[float, Meta(ge=0, le=10)] = 0.01
    max_gradient_norm: float = 2.0
    averaging: Ratio = 0.0  # span of the weights' moving average, as a fraction of `update_count`
    zero_shot_loss_weight: float = 0.0  # of `compute_zero_shot_regularizer`

    # Augmentation.
    splicing: Ratio = 0.5  # probability that an augmented batch is split up and recombined
    stretch: Annotated[float, Meta(ge=1, le=4)] = 1.4  # maximum time scale, faster or slower
    noise: Annotated[float, Meta(ge=0, le=10)] = 1.0  # in standard deviations of the features
    self_stitching: bool = False

    @property
    def updates_per_epoch(self) -> int:
        """The number of batches in an epoch."""
        return self.update_count // self.epoch_count

    @property
    def has_augmentation(self) -> bool:
        """Whether any of `splicing`, `stretch` and `noise` is enabled."""
        return self.splicing > 0 or self.stretch > 1 or self.noise > 0

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`, the completed fraction of a training stage.

        "cosine" is a linear warm-up and a cosine decay to zero. "step" decays once, halfway.
        """
        if self.learning_rate_decay == "step":
            return self.learning_rate * (1.0 if progress < 0.5 else _STEP_DECAY_FACTOR)
        factor = min(progress / _WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        return self.learning_rate * factor


@dataclass(frozen=True, kw_only=True)
class TrainingPreset:
    """A value of --schedule.

    In rising precedence, settings come from `defaults`, the model, `overrides` and --set.
    """

    default_model: str
    config: TrainingConfig
    defaults: Settings = field(default_factory=dict)
    overrides: Settings = field(default_factory=dict)
    adapt_batches: bool  # derive the batch size from the data set
    use_open_vocabulary: bool  # see `enable_open_vocabulary`


SCHEDULES = {
    "default": TrainingPreset(
        default_model=DEFAULT_MODEL,
        config=TrainingConfig(),
        defaults={"standardises": True, "decoding": "nms"},
        adapt_batches=True,
        use_open_vocabulary=True,
    ),
    "thesis": TrainingPreset(
        default_model="remot-small",
        config=TrainingConfig(
            epoch_count=30,
            min_updates_per_epoch=1,
            batch_size=11,
            shift_windows=False,
            bucket_by_length=False,
            held_out_fraction=0.0,
            learning_rate_decay="step",
            max_gradient_norm=math.inf,
        ),
        overrides={
            "learning_rate": 1e-4,
            "weight_decay": 1e-4,
            "averaging": 0.0,
            "splicing": 0.0,
            "stretch": 1.0,
            "noise": 0.0,
        },
        adapt_batches=False,
        use_open_vocabulary=False,
    ),
}
