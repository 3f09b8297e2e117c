"""A baseline for the bundled detector: a threshold on the same similarity curve."""

from itertools import product
from typing import NamedTuple

import numpy as np

from mqcli.moments.moments import Moments
from mqcli.results import ActionDetections


class Threshold(NamedTuple):
    """A moving average over `smoothing_steps`, then a threshold of `level` in units of `kind`."""

    smoothing_steps: int
    kind: str
    level: float

    def find_moments(self, detections: ActionDetections) -> Moments:
        """Return the runs of `detections.similarity` above the threshold, scored by their peaks."""
        similarity = detections.similarity.astype(np.float32)
        padded = np.pad(similarity, self.smoothing_steps // 2, "edge")
        curve = np.convolve(padded, np.ones(self.smoothing_steps), "valid") / self.smoothing_steps
        mean = curve.mean()
        threshold = {
            "standard deviations above the mean": mean + self.level * curve.std(),
            "of the way from mean to peak": mean + self.level * (curve.max() - mean),
            "absolute": self.level,
        }[self.kind]
        edges = np.diff(curve >= threshold, prepend=False, append=False)
        runs = np.flatnonzero(edges).reshape(-1, 2)
        peaks = [similarity[start:end].max() for start, end in runs]
        return detections.timeline.to_seconds(Moments.from_segments(runs, peaks)).sort_by_score()

    def __str__(self) -> str:
        return f"{self.level} {self.kind}, smoothed over {self.smoothing_steps} steps"


_LEVELS = {
    "standard deviations above the mean": (-0.5, 0, 0.5, 1, 1.5),
    "of the way from mean to peak": (0.3, 0.5),
    "absolute": (2, 2.25, 2.5, 2.75, 3, 3.25),
}
THRESHOLDS = [
    Threshold(smoothing_steps, kind, level)
    for smoothing_steps, (kind, levels) in product((1, 5, 9), _LEVELS.items())
    for level in levels
]
