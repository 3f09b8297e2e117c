"""Tiles of very wide or very tall frames, which a resize to one square makes unrecognisable."""

import math
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAX_UNTILED_ELONGATION = 2.5  # the long side over the short side; cinema formats reach 2.4
# A tile's length over the frame's short side. Most scenes are wider than they are tall.
_WIDE_TILE_ELONGATION, _TALL_TILE_ELONGATION = 1.5, 0.7
_STRIDE_RATIO = 2 / 3  # of a tile's length; the overlap keeps a subject on a boundary whole
_MAX_TILE_COUNT = 24  # in a frame that needs more, each tile is longer


class TileLayout(NamedTuple):
    """`tile_count` overlapping tiles along the long side of a frame."""

    tile_count: int
    is_wide: bool

    def split_frame(self, pixels: NDArray[np.uint8], side_px: int) -> NDArray[np.uint8]:
        """(height, width, RGB) -> (tile_count, side_px, side_px, RGB)."""
        from PIL import Image

        offsets = np.arange(self.tile_count) * round(_STRIDE_RATIO * side_px)
        length_px = int(offsets[-1]) + side_px
        size = (length_px, side_px) if self.is_wide else (side_px, length_px)
        strip = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        spans = [slice(offset, offset + side_px) for offset in offsets]
        return np.stack([strip[:, span] if self.is_wide else strip[span] for span in spans])


def read_tile_layout(path: Path) -> TileLayout | None:
    """Return the layout for the video at `path`, or None if it needs no tiles.

    Raises:
        FileError: `path` is unreadable, or has no supported video stream.
    """
    from mqcli.video.demuxer import Demuxer
    from mqcli.video.pyav import PyAvDecoder

    with closing(Demuxer(path)) as demuxer:
        context = demuxer.video_stream.codec_context
        if not _compute_layout(context.width * demuxer.pixel_aspect_ratio, context.height):
            return None
    with PyAvDecoder(path) as video:  # the header has no rotation, but a decoded frame does
        frame = next(video.iter_frames_from(0), None)
        return frame and _compute_layout(*video.converter.get_display_size(frame.load_frame()))


def _compute_layout(width_px: float, height_px: float) -> TileLayout | None:
    short_px, long_px = sorted((width_px, height_px))
    if not 0 < _MAX_UNTILED_ELONGATION * short_px < long_px:
        return None
    is_wide = width_px > height_px
    tile_px = short_px * (_WIDE_TILE_ELONGATION if is_wide else _TALL_TILE_ELONGATION)
    tile_count = 1 + math.ceil((long_px - tile_px) / (_STRIDE_RATIO * tile_px))
    return TileLayout(min(tile_count, _MAX_TILE_COUNT), is_wide)
