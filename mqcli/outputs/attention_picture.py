"""The figure of `mq attention`: video thumbnails above a plot of each layer's attention weights."""

import logging
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mqcli.outputs.guard import OutputGuard
from mqcli.outputs.recognition import PLOT_KIND
from mqcli.results import AttentionMap, LayerAttention
from mqcli.utils.filesystem import PathName
from mqcli.utils.text import escape_control_characters
from mqcli.video.pyav import PyAvDecoder

_FIGURE_WIDTH_INCHES = 12.0
_PLOT_WIDTH_INCHES = 0.82 * _FIGURE_WIDTH_INCHES  # without the labels on either side
_LAYER_HEIGHT_INCHES = 0.55
_THUMBNAIL_COUNT, _THUMBNAIL_SIDE_PX = 10, 240
_ATTENTION_COLOR, _MOMENT_COLOR = "#1f5fa8", "#f2b134"
# User text is literal: "$" starts no formula. An SVG keeps text as text, for the viewer's fonts.
_RC_PARAMS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "font.size": 9,
}


def draw_attention(attention: AttentionMap, path: PathName, *, force: bool = False) -> None:
    """Plot `attention` to the file `path`, whose extension (.png, .svg, .pdf) selects the format.

    `force` permits replacing a file that mq did not write, or that is edited or read-only.

    Raises:
        UsageError: `path` is the input, or requires `force`.
        FileError: The video cannot be read, or `path` cannot be written.
    """
    path = Path(path)
    guard = OutputGuard([attention.moment.input, attention.video], force=force)
    guard.validate(path, PLOT_KIND)
    image_format = path.suffix[1:].lower()
    thumbnails = _read_thumbnails(attention)
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(record=True) as caught_warnings:
        figure = _create_figure(attention, thumbnails)
        with guard.write(path, PLOT_KIND) as file:
            figure.savefig(file, format=image_format)
    lacks_glyphs = any("Glyph" in str(warning.message) for warning in caught_warnings)
    if lacks_glyphs and image_format != "svg":
        logging.getLogger(__name__).warning(
            "%s: the font lacks some characters, which are drawn as boxes; use .svg", path
        )


def _read_thumbnails(attention: AttentionMap) -> list[NDArray[np.uint8]]:
    """Return frames at equal intervals over the plotted range; none for a feature file."""
    if attention.video is None:
        return []
    start, end = attention.edges_seconds[[0, -1]]
    times = np.linspace(start, end, 2 * _THUMBNAIL_COUNT + 1)[1::2]
    midpoint = np.clip((attention.moment.start + attention.moment.end) / 2, start, end)
    times[np.abs(times - midpoint).argmin()] = midpoint  # so that a short moment has a thumbnail
    with PyAvDecoder(attention.video) as decoder:
        return [pixels for _, pixels in decoder.iter_frames_at(times, _THUMBNAIL_SIDE_PX)]


def _create_figure(attention: AttentionMap, thumbnails: Sequence[NDArray[np.uint8]]) -> Figure:
    """`PLOT_KIND` recognises the figure by its width, its resolution and its x-axis label."""
    moment = attention.moment
    start, end = attention.edges_seconds[[0, -1]]
    heights_inches = [_LAYER_HEIGHT_INCHES] * len(attention.layers)
    if thumbnails:
        height_px, width_px, _ = thumbnails[0].shape
        heights_inches.insert(0, _PLOT_WIDTH_INCHES / len(thumbnails) * height_px / width_px)
    size_inches = _FIGURE_WIDTH_INCHES, 1.1 * sum(heights_inches) + 1.1
    figure = Figure(size_inches, dpi=130, layout="constrained")
    grid = figure.subplots(
        len(heights_inches), sharex=True, squeeze=False, height_ratios=heights_inches
    )
    subplots = list(grid[:, 0])
    if thumbnails:
        _draw_thumbnails(subplots.pop(0), thumbnails, start, end)
    for axes, layer in zip(subplots, attention.layers, strict=True):
        _draw_layer(axes, layer, attention)
    grid[-1, 0].set_xlim(start, end)
    grid[-1, 0].set_xlabel("time (s); yellow: the moment; blue: the attention weights of its steps")
    title = escape_control_characters(
        f"{moment.start:.1f} to {moment.end:.1f} s, score {moment.score:.2f}: "
        f'"{moment.action}" in {Path(moment.input).name}'
    )
    figure.suptitle(textwrap.fill(title, 110, max_lines=2), fontsize=12)
    return figure


def _draw_thumbnails(
    axes: Axes, thumbnails: Sequence[NDArray[np.uint8]], start_seconds: float, end_seconds: float
) -> None:
    edges = np.linspace(start_seconds, end_seconds, len(thumbnails) + 1)
    for index, thumbnail in enumerate(thumbnails):
        axes.imshow(thumbnail, extent=(edges[index], edges[index + 1], 0, 1), aspect="auto")
    axes.set_axis_off()


def _draw_layer(axes: Axes, layer: LayerAttention, attention: AttentionMap) -> None:
    moment = attention.moment
    axes.axvspan(moment.start, moment.end, color=_MOMENT_COLOR, alpha=0.35, linewidth=0)
    for seconds in (moment.start, moment.end):
        axes.axvline(seconds, color=_MOMENT_COLOR, zorder=3)

    heights, stride = layer.shares.copy(), 2**layer.level
    # A level's weight is spread over `stride` input steps. Its last step may cover fewer, and is
    # scaled so that height stays proportional to weight.
    if remainder := len(heights) % stride:
        heights[-remainder:] *= remainder / stride
    axes.stairs(heights, attention.edges_seconds, fill=True, color=_ATTENTION_COLOR)

    label = f"{layer.name}, level {layer.level}\n{layer.step_seconds:.3g} s per step"
    axes.set_ylabel(label, rotation=0, ha="right", va="center")
    annotation = f"{layer.share_inside:.0%} inside"
    if (padding_weight := 1 - layer.shares.sum()) > 0.005:
        annotation += f"\n{padding_weight:.0%} on padding"
    axes.text(1.01, 0.5, annotation, transform=axes.transAxes, va="center")
    axes.set_yticks([])
    axes.spines[["top", "left", "right"]].set_visible(False)
