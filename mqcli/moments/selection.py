"""Filtering an action's dense list of moments by --top, --min-score and --dense."""

from dataclasses import dataclass

from mqcli.errors import UsageError
from mqcli.moments.moments import Moments
from mqcli.moments.nms import trim_overlaps

# With calibrated scores, the threshold that maximises F1 is half the maximum F1, which is near 0.5.
DEFAULT_MIN_SCORE = 0.25
UNCALIBRATED_MIN_SCORE = 0.2  # for imported weights, and those of formats 1 to 3


@dataclass(frozen=True)
class Selection:
    """Which of an action's moments to output.

    Raises:
        UsageError: `top` is below 1, or `min_score` is outside [0, 1].
    """

    top: int | None = None  # the maximum number of moments
    min_score: float | None = None
    dense: bool = False  # keep overlapping moments, and default to a `min_score` of 0
    default_min_score: float = DEFAULT_MIN_SCORE

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise UsageError(f"--top must be 1 or more, not {self.top}")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise UsageError(f"--min-score must be from 0 to 1, not {self.min_score}")

    @property
    def effective_min_score(self) -> float:
        """`min_score`, or its default if it is None."""
        if self.min_score is not None:
            return self.min_score
        return 0.0 if self.dense else self.default_min_score

    def apply(self, moments: Moments) -> Moments:
        """Return the selected `moments` by descending score; disjoint unless `dense` is set."""
        ranked = moments[moments.scores >= self.effective_min_score].sort_by_score()
        return (ranked if self.dense else trim_overlaps(ranked))[: self.top]
