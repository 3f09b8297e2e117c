"""Arranging the arrays of an external source as one matrix of (steps, feature_dim)."""

from typing import NamedTuple

import numpy as np

from mqcli.errors import FileError
from mqcli.features.external_formats import get_crop_axis, read_array
from mqcli.features.sources import Source
from mqcli.utils.arrays import FloatArray

LAYOUTS = {"time-first": False, "time-last": True}  # whether the stored matrix is transposed
_MAX_STREAM_STEP_DIFFERENCE = 2  # optical flow has one frame less than its video


class Layout(NamedTuple):
    """One interpretation of the arrays of a source."""

    streams: list[FloatArray]  # each (steps, feature_dim), or (steps, crops, feature_dim)
    is_transposed: bool

    @property
    def step_count(self) -> int:
        """The number of steps that all streams have."""
        return min(map(len, self.streams))

    @property
    def feature_dim(self) -> int:
        """The sum of the streams' dimensions."""
        return sum(stream.shape[-1] for stream in self.streams)

    def build_matrix(self) -> FloatArray:
        """Average the crops, and concatenate the streams. A single matrix is not copied."""
        with np.errstate(all="ignore"):  # `FeatureRequirements.validate` reports NaN and overflow
            matrices = [stream.mean(1) if stream.ndim > 2 else stream for stream in self.streams]
        if len(matrices) == 1:
            return matrices[0]
        return np.hstack([matrix[: self.step_count] for matrix in matrices])


def read_layouts(source: Source) -> list[Layout]:
    """Return the one or two layouts that the shapes of `source` permit, the stored one first.

    Raises:
        FileError: A file is unreadable, or the streams differ in length.
    """
    arrays = [read_array(path, source.dataset) for path in source.paths]
    streams = [array.swapaxes(0, 1) if get_crop_axis(array) == 0 else array for array in arrays]
    layouts = [Layout(streams, is_transposed=False)]
    if all(array.ndim == 2 for array in arrays):
        layouts.append(Layout([array.T for array in arrays], is_transposed=True))
    if aligned := [layout for layout in layouts if _has_aligned_streams(layout)]:
        return aligned
    shapes = " and ".join(str(array.shape) for array in arrays)
    raise FileError(source.display_path, f"the streams differ in length; their shapes are {shapes}")


def _has_aligned_streams(layout: Layout) -> bool:
    is_aligned = max(map(len, layout.streams)) - layout.step_count <= _MAX_STREAM_STEP_DIFFERENCE
    # Streams of different lengths would otherwise pass as transposed, with different dimensions.
    feature_dims = {stream.shape[-1] for stream in layout.streams}
    return is_aligned and (len(feature_dims) == 1 or not layout.is_transposed)
