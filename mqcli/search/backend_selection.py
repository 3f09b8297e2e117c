"""The backend of a search, which without --backbone depends on the model that its input records."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from mqcli.backbones.registry import get_pinned_name, pin_backbone
from mqcli.errors import FileError
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.config import FeatureConfig
from mqcli.features.native_format import read_config_and_digest
from mqcli.features.sources import Source
from mqcli.search.backend import SearchBackend, Sources
from mqcli.search.factory import create_backend
from mqcli.utils.filesystem import PathName
from mqcli.utils.progress import Progress


class BackendSelector:
    """Creates each backend once. The arguments and errors are those of `create_backend`.

    Attributes:
        default: The backend that the arguments select, on the cluster `ray` if that is given.
    """

    def __init__(
        self,
        weights: PathName | None,
        options: RuntimeOptions,
        step_seconds: float | None,
        ray: str | None,
        progress: Progress,
    ) -> None:
        self._weights, self._options, self._step_seconds = weights, options, step_seconds
        self._ray, self._progress = ray, progress
        self._backends_by_commit: dict[str, SearchBackend] = {}
        self.default = self._create(options.backbone if weights else pin_backbone(options.backbone))

    def select(self, sources: Sources) -> tuple[SearchBackend, Sources]:
        """Return the backend for `sources`, and `sources` again, as their first is consumed.

        If that is a feature file of an `hf:` model, and the options name no model or only its
        repository, the backend has the file's model. Videos then need --backbone, so that their
        results do not depend on another input.
        """
        if self._weights:
            return self.default, sources
        remaining, consumed = iter(sources), list[Source | FileError]()
        for source in remaining:
            consumed.append(source)
            if isinstance(source, Source):
                break
        sources = chain(consumed, remaining)
        config = _read_hf_config(consumed[-1]) if consumed else None
        if not config or self._options.backbone not in (None, config.backbone):
            return self.default, sources
        if config.commit not in self._backends_by_commit:
            logging.getLogger(__name__).info("the features are from %s", config.backbone)
            self._backends_by_commit[config.commit] = self._create(get_pinned_name(config))
        backend = self._backends_by_commit[config.commit]
        return backend, sources if self._options.backbone else _reject_videos(sources, config)

    def _create(self, backbone: str | None) -> SearchBackend:
        options = replace(self._options, backbone=backbone)
        create_local_backend = partial(create_backend, self._weights, options, self._step_seconds)
        backend = create_local_backend(self._progress)
        if self._ray is None:
            return backend
        from mqcli.runtime.ray_executor import RayExecutor
        from mqcli.search.remote import RemoteSearch

        return RemoteSearch(backend, RayExecutor(self._ray, options.device, create_local_backend))


def _read_hf_config(source: Source | FileError) -> FeatureConfig | None:
    with suppress(FileError):  # the search reports it
        if isinstance(source, Source) and source.is_native_features:
            config, _ = read_config_and_digest(source.path)
            return config if config.is_hf_model else None
    return None


def _reject_videos(sources: Sources, config: FeatureConfig) -> Iterator[Source | FileError]:
    cause = f"is a video among features of {config.backbone}; name its model with --backbone"
    for source in sources:
        is_video = isinstance(source, Source) and source.is_video
        yield FileError(source.path, cause) if is_video else source
