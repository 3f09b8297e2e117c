"""Conversion of decoded frames to 8-bit RGB: scaling, tone mapping, rotation and mirroring."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from mqcli.video.tone_mapping import HDR_TRANSFER_FUNCTIONS, apply_tone_mapping

Pixels = NDArray[np.uint8]  # (height, width, RGB)
# SigLIP2 was trained on bilinear resizes of RGB images. Without FULL_CHR_H_INT, swscale
# halves the horizontal chroma resolution of its output.
_INTERPOLATION = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
_RESERVED_COLORSPACE = 3  # in FFmpeg's AVColorSpace


class FrameConverter:
    """Converts the frames of one video to SDR RGB arrays in display orientation.

    Args:
        pixel_aspect_ratio: The displayed width of a pixel over its height.
        thread_count: Of the scaler. By default, it depends on the frame size.
    """

    def __init__(self, pixel_aspect_ratio: float = 1.0, thread_count: int | None = None) -> None:
        self._scaler = VideoReformatter()
        self._pixel_aspect_ratio, self._thread_count = pixel_aspect_ratio, thread_count

    def get_display_size(self, frame: av.VideoFrame) -> tuple[float, float]:
        """Return the width and height of `frame` after aspect correction and rotation."""
        width, height = frame.width * self._pixel_aspect_ratio, frame.height
        return (height, width) if _is_transposed(frame) else (width, height)

    def convert_to_rgb(self, frame: av.VideoFrame, side_px: int | None) -> Pixels:
        """Resize `frame` to a square of `side_px`, without cropping. None keeps the coded size."""
        return self._convert_frame(frame, side_px, side_px)

    def resize_to_fit(self, frame: av.VideoFrame, width_px: int, height_px: int) -> Pixels:
        """Resize `frame`, at its display aspect ratio, to fit `width_px` x `height_px`."""
        width, height = self.get_display_size(frame)
        scale = min(width_px / width, height_px / height)
        size = [max(round(side * scale), 1) for side in (width, height)]
        return self._convert_frame(frame, *(size[::-1] if _is_transposed(frame) else size))

    def _convert_frame(
        self, frame: av.VideoFrame, width_px: int | None, height_px: int | None
    ) -> Pixels:
        """`width_px` and `height_px` apply before rotation."""
        is_hdr = frame.color_trc in HDR_TRANSFER_FUNCTIONS
        pixels: NDArray[Any] = self._scaler.reformat(
            frame,
            width_px,
            height_px,
            "rgb48le" if is_hdr else "rgb24",
            src_colorspace=_get_substitute_colorspace(frame),
            interpolation=_INTERPOLATION,
            threads=self._thread_count,
        ).to_ndarray()
        if is_hdr:
            pixels = apply_tone_mapping(pixels, frame.color_trc)
        return _apply_display_matrix(pixels, frame)


def _get_substitute_colorspace(frame: av.VideoFrame) -> Colorspace | None:
    """Return the matrix to use if swscale rejects that of `frame`."""
    if frame.colorspace == _RESERVED_COLORSPACE:
        return Colorspace.ITU601  # as for an untagged frame
    # BT.2020 is closest to the rare matrices that are numbered after SMPTE 240M.
    return Colorspace.BT2020 if frame.colorspace > Colorspace.SMPTE240M else None


def _apply_display_matrix(pixels: Pixels, frame: av.VideoFrame) -> Pixels:
    """Rotate and mirror `pixels` as the side data of `frame` says, which PyAV does not do."""
    matrix = _get_display_matrix(frame)
    if _is_transposed(frame):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    x_step, y_step = (-1 if scale < 0 else 1 for scale in matrix.diagonal())
    return np.ascontiguousarray(pixels[::y_step, ::x_step], np.uint8)


def _get_display_matrix(frame: av.VideoFrame) -> NDArray[np.int32]:
    """Return [[a, b], [c, d]], by which (x, y) is displayed at (a x + c y, b x + d y)."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2, dtype=np.int32)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def _is_transposed(frame: av.VideoFrame) -> bool:
    """Return whether the display matrix of `frame` swaps width and height."""
    (a, b), _ = _get_display_matrix(frame)
    return bool(abs(b) > abs(a))
