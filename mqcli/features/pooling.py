"""Averaging consecutive steps, so that one window of a detector covers a long recording."""

import numpy as np

from mqcli.utils.arrays import FloatArray


def pool_steps(values: FloatArray, group_size: int) -> FloatArray:
    """Return the mean of each `group_size` rows of `values`. The last group can be smaller."""
    if group_size == 1:
        return values
    full_count = len(values) // group_size
    full, remainder = np.split(values, [full_count * group_size])
    means = full.reshape(full_count, group_size, values.shape[1]).mean(1, np.float32)
    return np.vstack([means, remainder.mean(0, np.float32)]) if len(remainder) else means
