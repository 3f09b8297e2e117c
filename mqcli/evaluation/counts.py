"""Precision, recall and F1 of a list of detections."""

from typing import NamedTuple


class DetectionCounts(NamedTuple):
    """The counts at one tIoU threshold. The ratios are in percent, and 0 where undefined."""

    hits: int  # true positives
    misses: int  # false negatives
    false_alarms: int  # false positives

    @property
    def precision(self) -> float:
        """The percentage of predictions that are matched."""
        return 100 * self.hits / max(self.hits + self.false_alarms, 1)

    @property
    def recall(self) -> float:
        """The percentage of ground-truth segments that are matched."""
        return 100 * self.hits / max(self.hits + self.misses, 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return 200 * self.hits / max(2 * self.hits + self.misses + self.false_alarms, 1)
