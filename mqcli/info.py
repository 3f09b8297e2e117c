"""`mq info`: the metadata of a video, a feature file or a weights file."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mqcli.detectors.config import WEIGHTS_FORMAT, ModelSpec, read_spec, serialize_spec
from mqcli.errors import FileError
from mqcli.features.external_formats import (
    FEATURE_SUFFIXES,
    HDF5_SUFFIXES,
    list_hdf5_datasets,
    read_array,
)
from mqcli.features.native_format import FEATURES_FORMAT, load_features
from mqcli.utils.filesystem import PathName, require_regular_file
from mqcli.utils.serialization import has_corrupt_header, read_format_kind

Metadata = dict[str, Any]  # its keys are the JSON output of `mq info`


def describe(name: PathName) -> Metadata:
    """Return the metadata of the file at the path `name`. Its "kind" determines the other keys.

    Raises:
        FileError: the file is unreadable, or is a checkpoint that needs `mq import`.
    """
    require_regular_file(path := Path(name))
    kind, extension = read_format_kind(path), path.suffix.lower()
    if has_corrupt_header(path):
        raise FileError(path, "not a safetensors file, or a truncated or corrupt one")
    if kind == WEIGHTS_FORMAT.kind:
        return _describe_weights(path)
    if kind == FEATURES_FORMAT.kind:
        return _describe_native_features(path)
    if kind:
        return {"kind": kind}
    if extension in (".pth", ".tar"):
        raise FileError(path, "convert a checkpoint first, with mq import")
    if extension in FEATURE_SUFFIXES:
        return _describe_external_features(path)
    return _describe_video(path)


def _describe_weights(path: Path) -> Metadata:
    from mqcli.detectors.model import list_settings
    from mqcli.detectors.weights import count_parameters

    spec, defaults = serialize_spec(read_spec(path)), serialize_spec(ModelSpec(0, ()))
    data_fields = {name: spec.pop(name) for name in ("recipe", "input_width", "classes")}
    # Other fields are shown only where they differ from their defaults.
    always_shown = {"pyramid", *list_settings(spec["pyramid"], spec["head"])}
    network = {
        name: value
        for name, value in spec.items()
        if name in always_shown or value != defaults[name]
    }
    with WEIGHTS_FORMAT.open(path) as (header, _):
        version, origin = header["version"], header.get("origin")
    return {
        "kind": "weights",
        "format_version": version,
        "parameters": count_parameters(path),
        "origin": origin,
        "network": network,
        **data_fields,
    }


def _describe_native_features(path: Path) -> Metadata:
    features = load_features(path)
    metadata: Metadata = {
        "kind": "features",
        "format_version": FEATURES_FORMAT.version,
        "recipe": asdict(features.config),
        "shape": features.embeddings.shape,
        "dtype": str(features.embeddings.dtype),
        "duration_seconds": features.duration_seconds,
    }
    if features.corruption:
        metadata["damage"] = features.corruption
    return metadata


def _describe_external_features(path: Path) -> Metadata:
    array = read_array(path)
    metadata: Metadata = {
        "kind": "features",
        "recipe": None,
        "shape": array.shape,
        "dtype": str(array.dtype),
    }
    if path.suffix.lower() in HDF5_SUFFIXES:
        metadata["videos"] = len(list_hdf5_datasets(path))
    return metadata


def _describe_video(path: Path) -> Metadata:
    from mqcli.video.demuxer import Demuxer
    from mqcli.video.pyav import PyAvDecoder

    with PyAvDecoder(path) as video, closing(Demuxer(path)) as demuxer:
        width, height = video.read_display_size()
        return {
            "kind": "video",
            "codec": video.codec,
            "width": round(width),
            "height": round(height),
            "frames_per_second": video.frames_per_second,
            "duration_seconds": demuxer.measure_duration(),
        }
