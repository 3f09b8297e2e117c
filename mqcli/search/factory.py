"""Creating the search backend that the options select."""

from dataclasses import replace
from pathlib import Path

from mqcli.backbones.registry import (
    get_pinned_name,
    get_quality,
    resolve_requested_config,
    validate_requested_config,
)
from mqcli.detectors.config import read_spec
from mqcli.errors import FileError
from mqcli.extraction.loader import FeatureLoader
from mqcli.extraction.options import RuntimeOptions
from mqcli.search.backend import SearchBackend
from mqcli.search.open_vocabulary import OpenVocabularySearch
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import PathName
from mqcli.utils.progress import Progress, ignore_progress


def create_backend(
    weights: PathName | None,
    options: RuntimeOptions,
    step_seconds: float | None,
    progress: Progress = ignore_progress,
) -> SearchBackend:
    """Return a closed-set search with `weights`, or without them an open-vocabulary search.

    Raises:
        FileError: `weights` is not a weights file from `mq train` or `mq import`.
        UsageError: `options` or `step_seconds` contradict the features that the search takes.
    """
    cache = DiskCache()
    if not weights:
        requested = resolve_requested_config(options.backbone, step_seconds)
        loader = FeatureLoader(options, cache, progress)
        validate_requested_config(requested, loader.backbone.feature_config, "a search by text")
        return OpenVocabularySearch(loader, cache, progress)

    from mqcli.search.closed_set import ClosedSetSearch  # its stemmer is slow to import

    if Path(weights).suffix.lower() in (".pt", ".pth", ".tar"):
        raise FileError(str(weights), "convert a checkpoint first, with mq import")
    spec = read_spec(Path(weights))
    if not spec.feature_config:
        raise FileError(str(weights), "is the detector for search by text; omit --weights")
    # A name without a commit means that of the weights, even if the hub has a later one.
    backbone = None if options.backbone == spec.feature_config.backbone else options.backbone
    requested = resolve_requested_config(backbone, step_seconds)
    options = replace(
        options,
        backbone=backbone or get_pinned_name(spec.feature_config),
        quality=options.quality or get_quality(spec.feature_config),
    )
    loader = FeatureLoader(options, cache, progress)
    validate_requested_config(requested, spec.feature_config, weights)
    return ClosedSetSearch(Path(weights), spec, loader, can_extract=bool(options.backbone))
