"""Source -> Index: from memory, a shard or the cache, or else from its features."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from mqcli.errors import DownloadError, FileError
from mqcli.extraction.loader import FeatureLoader
from mqcli.features.features import Features
from mqcli.features.sources import Source
from mqcli.search.backend import Sources, VideoDetections
from mqcli.search.cache import SearchCache
from mqcli.search.index import Index
from mqcli.search.index_shards import MAX_MEMBER_STEPS, IndexShards
from mqcli.search.queries import QueryEncoder
from mqcli.utils.file_snapshot import FileSnapshot


class IndexedSource(NamedTuple):
    """A source with its index. A partly corrupt video has an `error` too."""

    source: Source
    cache_key: Hashable
    video_index: Index
    error: FileError | None


class IndexLoader:
    """Loads or builds the indexes of sources, whose features must suit `encoder`.

    Attributes:
        retained_indexes: By cache key: those that the caller keeps in memory.
        retains_corrupt_videos: Whether to keep their indexes in memory, as no cache holds them.
    """

    def __init__(
        self,
        feature_loader: FeatureLoader,
        cache: SearchCache,
        encoder: QueryEncoder,
        index_features: Callable[[Features], Index],
    ) -> None:
        self._loader, self._cache = feature_loader, cache
        self._encoder, self._index_features = encoder, index_features
        self.retained_indexes: dict[Hashable, Index] = {}
        self.retains_corrupt_videos = False
        self._corrupt_entries: dict[tuple[str, Hashable], IndexedSource] = {}

    def load_index(self, source: Source) -> IndexedSource:
        """Return `source` with its index. Raises as `FeatureLoader.load_features` does."""
        snapshot = self._take_snapshot(source)
        return self._get_cached_index(source, snapshot) or self._build_index(source, snapshot)

    def iter_groups(
        self, sources: Sources, max_count: int
    ) -> Iterator[list[IndexedSource] | VideoDetections]:
        """Yield consecutive `sources` with their indexes, or the error of one that fails.

        A group holds up to `max_count` short videos, or a single long one. No source waits in it
        for another to be extracted, or to arrive from a stream.
        """
        group: list[IndexedSource] = []
        for entry in self._iter_entries(sources):
            if isinstance(entry, IndexedSource) and not _is_long(entry):
                group.append(entry)
                if entry.source.has_successor and len(group) < max_count:
                    continue
                entry = None
            if group:
                yield group
                group = []
            if entry:
                yield [entry] if isinstance(entry, IndexedSource) else entry
        if group:
            yield group

    def _iter_entries(self, sources: Sources) -> Iterator[IndexedSource | VideoDetections | None]:
        """Yield each of `sources` with its index, or its error. None precedes a cache miss."""
        shards = IndexShards(self._cache)
        with self._loader.look_ahead.read_ahead(sources) as upcoming_sources:
            for source in upcoming_sources:
                if isinstance(source, FileError):
                    yield VideoDetections(source.path, {}, source)
                elif member := shards.get(source):
                    cache_key = _get_cache_key(source, member.digest)
                    yield IndexedSource(source, cache_key, member.video_index, None)
                else:
                    try:
                        snapshot = self._take_snapshot(source)
                        if not (entry := self._get_cached_index(source, snapshot)):
                            yield None
                            entry = self._build_index(source, snapshot)
                            # The next source is likely to be a miss too, which takes long.
                            entry = entry._replace(source=replace(source, has_successor=False))
                    except (FileError, DownloadError) as error:
                        yield VideoDetections(source.name, {}, error)
                        continue
                    if not entry.error:
                        shards.add(source, snapshot, entry.video_index)
                    yield entry
        shards.save()

    def _take_snapshot(self, source: Source) -> FileSnapshot:
        if not source.is_video and source.path.suffix.lower() != ".safetensors":
            self._encoder.require_compatible(source)  # before a large file is hashed
        return self._cache.take_snapshot(source.path)

    def _get_cached_index(self, source: Source, snapshot: FileSnapshot) -> IndexedSource | None:
        cache_key = _get_cache_key(source, snapshot.digest)
        if entry := self._corrupt_entries.get((source.name, cache_key)):
            return entry._replace(source=source)
        index = self.retained_indexes.get(cache_key) or self._cache.get_index(cache_key)
        return IndexedSource(source, cache_key, index, None) if index else None

    def _build_index(self, source: Source, snapshot: FileSnapshot) -> IndexedSource:
        """Every cache miss ends here, and may extract features."""
        self._encoder.require_compatible(source)
        features, error = self._loader.load_features(source, self._encoder.requirements, snapshot)
        index = self._index_features(features)
        cache_key = _get_cache_key(source, snapshot.digest)
        entry = IndexedSource(source, cache_key, index, error)
        if not error:
            self._cache.put_index(cache_key, index)
        elif self.retains_corrupt_videos:
            self._corrupt_entries[source.name, cache_key] = entry
        return entry


def _get_cache_key(source: Source, digest: str) -> Hashable:
    """Identify the searched features by content, not by file name."""
    return digest, *source.extent


def _is_long(entry: IndexedSource) -> bool:
    return entry.video_index.timeline.step_count > MAX_MEMBER_STEPS
