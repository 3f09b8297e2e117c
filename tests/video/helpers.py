"""Test videos and sampling functions that the modules of this package share."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from mqcli.video.decoder import DECODERS, FrameBatch
from tests.helpers.video_fixtures import FPS, read_clip

RABBIT_QUERY, RABBIT_SECONDS = "a cartoon rabbit", (3, 7)
FAST_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "threads": "1"},
    "libx265": {"preset": "ultrafast", "x265-params": "pools=none"},
    "libvpx": {"deadline": "realtime", "cpu-used": "-12", "threads": "1"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "threads": "1"},
    "libopus": {"compression_level": "0"},
}
_GRAY_STEP = 8
_LIMITED_RANGE, _BT601 = 1, 5  # FFmpeg's enum values


def make_gray_frames(frame_count):
    """Return uniform frames whose brightness encodes their index."""
    return [np.full((64, 64, 3), _GRAY_STEP * index, np.uint8) for index in range(frame_count)]


def get_gray_indices(samples):
    """Return the index in `make_gray_frames` of each frame of the FrameBatch `samples`."""
    return np.rint(samples.pixels.mean((1, 2, 3)) / _GRAY_STEP).astype(int).tolist()


def make_scene_frames(subsampling=2):
    """Return 10 s of frames that show the rabbit during RABBIT_SECONDS."""
    frames = (
        read_clip("bikes")[:30]
        + read_clip("bigbuckbunny")[:40]
        + read_clip("carphone_pristine")[:30]
    )
    return [frame[::subsampling, ::subsampling] for frame in frames]


def sample_video(path, decoder_name="pyav", side_px=32):
    """Return one FrameBatch of all 0.5 s steps of `path`, and the closed decoder."""
    with DECODERS[decoder_name](path) as video:
        batches = list(video.iter_batches(0.5, side_px, 3))
    pixels = np.concatenate([batch.pixels for batch in batches])
    return FrameBatch(pixels, np.concatenate([batch.times_seconds for batch in batches])), video


def encode_frames(
    path, frames, codec="libx264", pix_fmt="yuv420p", options=None, cover_disposition=None, **tags
):
    """Encode 8-bit or 16-bit RGB `frames`, converted as the codec context attributes `tags` say.

    With `cover_disposition`, a stream of one image precedes the video stream.
    """
    with av.open(path, "w") as container:
        if cover_disposition is not None:
            cover = container.add_stream("mjpeg", FPS, width=64, height=64, pix_fmt="yuvj420p")
            cover.disposition = cover_disposition
        options = FAST_CODEC_OPTIONS.get(codec, {}) | (options or {})
        stream = container.add_stream(codec, FPS, options, pix_fmt=pix_fmt)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if cover_disposition is not None:
            image = av.VideoFrame.from_ndarray(np.ascontiguousarray(frames[0]))
            container.mux(cover.encode(image) + cover.encode())
        scaler = VideoReformatter()
        for index, pixels in enumerate(frames):
            rgb_format = "rgb24" if pixels.dtype == np.uint8 else "rgb48le"
            frame = scaler.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), rgb_format),
                format=pix_fmt,
                dst_color_range=tags.get("color_range", _LIMITED_RANGE),
                dst_colorspace=tags.get("colorspace", _BT601),
            )
            frame.pts, frame.time_base = index, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
