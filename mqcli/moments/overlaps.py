"""Finding the moments that overlap, without a pairwise matrix."""

import numpy as np
from numpy.typing import NDArray

from mqcli.moments.moments import Moments


def find_overlapping_pairs(moments: Moments) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices (first, second) of every ordered pair of overlapping `moments`.

    A pair has one label. Lengths must be positive. Time and memory are linear in the result.
    """
    # An offset for each label puts all labels on one axis, where they cannot overlap.
    label_span = 2 * np.abs(moments.segments).max(initial=0) + 1
    segments = moments.segments + label_span * moments.labels[:, None]
    order = segments[:, 0].argsort()
    starts, ends = segments[order].T
    positions = np.arange(len(order))
    successor_counts = (starts.searchsorted(ends) - positions - 1).clip(min=0)
    earlier = positions.repeat(successor_counts)
    later = earlier + 1 + np.arange(len(earlier)) - earlier.searchsorted(earlier)
    return order[np.r_[earlier, later]], order[np.r_[later, earlier]]
