"""The loss functions of each head, and the stages of training in which they apply."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mqcli.training.losses.anchor_based import compute_anchor_based_losses
from mqcli.training.losses.anchor_free import compute_anchor_free_losses
from mqcli.training.losses.common import Losses, Targets
from mqcli.training.losses.query_based import (
    compute_completeness_losses,
    compute_relaxed_losses,
    compute_strict_losses,
)


class Stage(NamedTuple):
    """A consecutive range of updates with one loss function."""

    compute_losses: Callable[[Any, Targets], Losses]  # takes the head's prediction type
    fraction: float = 1.0  # of all updates
    trainable_prefix: str = ""  # parameters with other names are frozen


STAGES: dict[str, Sequence[Stage]] = {
    "anchors": [Stage(compute_anchor_based_losses)],
    "anchor-free": [Stage(compute_anchor_free_losses)],
    "queries": [
        Stage(compute_strict_losses, 0.8),
        Stage(compute_relaxed_losses, 0.05, "head.classify."),
        Stage(compute_completeness_losses, 0.15, "head.completeness."),
    ],
}


def get_stage(head: str, progress: float) -> tuple[Stage, float]:
    """Return the stage at `progress`, a fraction of all updates, and the progress within it."""
    for stage in STAGES[head]:
        if progress < stage.fraction:
            break
        progress -= stage.fraction
    return stage, progress / stage.fraction


def has_trained_all_stages(head: str, progress: float) -> bool:
    """Return whether `head` has only one stage, or `progress` is at least halfway into its last."""
    stages = STAGES[head]
    return len(stages) == 1 or progress >= 1 - stages[-1].fraction / 2
