"""The cache entries of features, keyed by the content digest of their video."""

from typing import Literal

import numpy as np

from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.native_format import load_features, save_features
from mqcli.utils.arrays import FloatArray
from mqcli.utils.cache import DiskCache
from mqcli.utils.serialization import SafetensorsFormat
from mqcli.video.decoder import DEFAULT_DECODER
from mqcli.video.parallel_decode import ALL_BATCHES, BatchRange

# Increment this when entries may be wrong although their `FeatureConfig` is right.
_FEATURES_VERSION = 2
_PARTIAL_FORMAT = SafetensorsFormat("unfinished features", version=1)

Extent = BatchRange | Literal["photo"]  # some batches of a video, or an image file


class FeatureCache:
    """The features of one `config` and `decoder` in `disk_cache`.

    Decoders share no entries, as their pixels differ. Keys hold no class name: they are stable.
    """

    def __init__(
        self, disk_cache: DiskCache, config: FeatureConfig, decoder: str = DEFAULT_DECODER
    ) -> None:
        self._disk_cache, self._origin = disk_cache, (config, decoder, _FEATURES_VERSION)

    def get_features(self, digest: str, extent: Extent = ALL_BATCHES) -> Features | None:
        """Return the features of `extent` of the file with the SHA-256 `digest`, if cached."""
        return self._disk_cache.get(*self._get_key(digest, extent), load_features)

    def put_features(self, digest: str, features: Features, extent: Extent = ALL_BATCHES) -> None:
        """Store `features` for `get_features`."""
        kind, key = self._get_key(digest, extent)
        self._disk_cache.put(kind, key, lambda path: save_features(features, path, digest))

    def get_partial_embeddings(self, digest: str, batch_range: BatchRange) -> list[FloatArray]:
        """Return the embeddings of each batch that an interrupted extraction had finished."""
        key = self._get_partial_key(digest, batch_range)
        if not (entry := self._disk_cache.get("unfinished", key, _PARTIAL_FORMAT.read)):
            return []
        arrays, _ = entry
        return np.split(arrays["rows"], arrays["lengths"].cumsum()[:-1])

    def put_partial_embeddings(
        self, digest: str, batch_range: BatchRange, batches: list[FloatArray]
    ) -> None:
        """Store the embeddings of the finished `batches` for `get_partial_embeddings`."""
        arrays = {"rows": np.concatenate(batches), "lengths": np.array(list(map(len, batches)))}
        key = self._get_partial_key(digest, batch_range)
        self._disk_cache.put(
            "unfinished", key, lambda path: _PARTIAL_FORMAT.write(path, arrays, {})
        )

    def delete_partial_embeddings(self, digest: str, batch_range: BatchRange) -> None:
        """Remove what `put_partial_embeddings` stored."""
        self._disk_cache.delete("unfinished", self._get_partial_key(digest, batch_range))

    def _get_key(self, digest: str, extent: Extent) -> tuple[str, object]:
        if extent == ALL_BATCHES:
            return "features", (digest, self._origin)
        return "parts", (digest, self._origin, extent if extent == "photo" else tuple(extent))

    def _get_partial_key(self, digest: str, batch_range: BatchRange) -> object:
        return digest, self._origin, *batch_range
