"""mq's feature files: safetensors with a header that describes the extraction.

The tensor names and the header keys are on users' disks, so they do not follow renames.
"""

import math
import re
from dataclasses import asdict
from pathlib import Path

import msgspec
import numpy as np

from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.utils.limits import MAX_DURATION_SECONDS
from mqcli.utils.serialization import Header, SafetensorsFormat

FEATURES_FORMAT = SafetensorsFormat("features", version=1)
_RANGE_TEXT = re.compile(r"from (\d+\.\d) s (?:to (\d+\.\d) s|on)")
_UNLISTED_RANGES_TEXT = re.compile(r"and in \d+ more places")
_TEXT_ROUNDING_SECONDS = 0.05


def save_features(features: Features, path: Path, video_digest: str) -> None:
    """Write `features` to `path` atomically. `video_digest` is their video's SHA-256, or ""."""
    header = {
        "recipe": asdict(features.config),
        "duration_seconds": features.duration_seconds,
        "video_sha256": video_digest,
        "damage": features.corruption,
        "corrupt_ranges": [
            (float(start), float(end) if end < math.inf else None)
            for start, end in features.corrupt_ranges
        ],
    }
    arrays = {"rows": features.embeddings}
    if features.tile_embeddings is not None:
        arrays["tiles"] = features.tile_embeddings
    FEATURES_FORMAT.write(path, arrays, header)


def load_features(path: Path) -> Features:
    """Read a file of `save_features`. Raises FileError if it is unreadable or invalid."""
    with FEATURES_FORMAT.open(path) as (header, file):  # converts ValueError to FileError
        embeddings = file.get_tensor("rows")
        config = msgspec.convert(header["recipe"], FeatureConfig)
        duration_seconds = float(header["duration_seconds"])
        if embeddings.ndim != 2 or embeddings.dtype.kind != "f":
            actual = f"shape {embeddings.shape}, dtype {embeddings.dtype}"
            raise ValueError(f'expected a 2-D float tensor "rows", got {actual}')
        if not 0 < config.step_seconds < math.inf:
            raise ValueError(f"step_seconds must be positive and finite, got {config.step_seconds}")
        if not 0 <= duration_seconds <= MAX_DURATION_SECONDS:
            valid_range = f"[0, {MAX_DURATION_SECONDS}]"
            raise ValueError(f"duration_seconds={duration_seconds} is outside {valid_range}")
        tiles = file.get_tensor("tiles") if "tiles" in file.keys() else None  # noqa: SIM118
        if tiles is not None and (tiles.ndim != 3 or tiles.shape[::2] != embeddings.shape):
            raise ValueError(f'"tiles" has shape {tiles.shape}, but "rows" has {embeddings.shape}')
        if tiles is not None and not np.isfinite(tiles).all():
            raise ValueError('"tiles" contains NaN or infinity')
        corruption, corrupt_ranges = _read_corruption(header)
        return Features(
            embeddings,
            config,
            duration_seconds,
            corruption=corruption,
            corrupt_ranges=corrupt_ranges,
            tile_embeddings=tiles,
        )


def read_config_and_digest(path: Path) -> tuple[FeatureConfig, str]:
    """Return a feature file's config and its video's SHA-256, without loading tensors."""
    with FEATURES_FORMAT.open(path) as (header, _):
        return msgspec.convert(header["recipe"], FeatureConfig), header["video_sha256"]


def _read_corruption(header: Header) -> tuple[str | None, tuple[tuple[float, float], ...]]:
    """Return the description and the ranges of the video's corruption."""
    if not (text := header.get("damage")):
        return None, ()
    if stored_ranges := header.get("corrupt_ranges"):
        pairs = msgspec.convert(stored_ranges, list[tuple[float, float | None]])
        return text, tuple((start, math.inf if end is None else end) for start, end in pairs)
    # Files of 0.4.0 have only the text, which rounds its times and lists only the first few ranges.
    ranges = [
        (float(start) - _TEXT_ROUNDING_SECONDS, float(end or math.inf) + _TEXT_ROUNDING_SECONDS)
        for start, end in _RANGE_TEXT.findall(text)
    ]
    if ranges and _UNLISTED_RANGES_TEXT.search(text):
        start, _ = ranges.pop()
        ranges.append((start, math.inf))
        text += "; this file omits their times, so extract it again to search past those listed"
    return text, tuple(ranges)
