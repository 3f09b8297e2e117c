"""Search by text or exemplar. Models load on first use: a cached result needs none of them."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache, cached_property

from mqcli.errors import DownloadError, UsageError
from mqcli.extraction.loader import FeatureLoader
from mqcli.features.sources import Source
from mqcli.moments.selection import DEFAULT_MIN_SCORE, Selection
from mqcli.search.actions import Action
from mqcli.search.backend import (
    DetectionsWithSteps,
    DetectorInput,
    SearchBackend,
    Sources,
    VideoDetections,
)
from mqcli.search.batch import SearchBatch, SearchContext
from mqcli.search.cache import SearchCache
from mqcli.search.calibration import ScoreWeights
from mqcli.search.detector_inputs import WindowContext
from mqcli.search.index import Index
from mqcli.search.index_loader import IndexedSource, IndexLoader
from mqcli.search.proposals import ProposalModel, create_searches
from mqcli.search.queries import QueryEncoder, QueryKey
from mqcli.search.self_calibration import load_score_weights, load_scorer
from mqcli.search.similarity import QueryEmbedding, SimilarityScorer
from mqcli.search.steps import StepEmbeddings
from mqcli.search.wording import rewrite_action
from mqcli.utils.arrays import FloatArray
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import BUNDLED_DETECTOR
from mqcli.utils.progress import Progress

# A batch bounds the delay of its first result, and what one low-scoring request has to search.
_MAX_BATCH_SEARCHES = 512


_DetectionsWithIndex = tuple[VideoDetections, Index | None]  # None if the source failed


class OpenVocabularySearch(SearchBackend):
    """Searches with the backbone's text encoder and the bundled detector."""

    default_min_score, prefers_videos = DEFAULT_MIN_SCORE, True

    def __init__(
        self, feature_loader: FeatureLoader, disk_cache: DiskCache, progress: Progress
    ) -> None:
        self._loader, self._disk_cache, self._progress = feature_loader, disk_cache, progress
        config = feature_loader.backbone.feature_config
        self._cache = SearchCache(disk_cache, config, feature_loader.decoder)
        self._encoder = QueryEncoder(feature_loader, disk_cache, progress)
        self._rewrite_action = cache(rewrite_action)  # logs each rewrite once
        self._index_loader = IndexLoader(
            feature_loader,
            self._cache,
            self._encoder,
            lambda features: self._scorer.build_index(features),
        )

    def resolve_actions(self, actions: list[Action]) -> list[Action]:
        if not actions:
            raise UsageError('expected an action, as in: mq query VIDEO --action "cut vegetables"')
        return list(map(self._rewrite_action, actions))

    def search(self, sources: Sources, actions: list[Action]) -> Iterator[VideoDetections]:
        return (detections for detections, _ in self._search_with_indexes(sources, actions))

    def search_with_steps(
        self, sources: Sources, actions: list[Action]
    ) -> Iterator[DetectionsWithSteps]:
        self._index_loader.retains_corrupt_videos = True  # a review searches them for each action
        whitening_matrix = self._scorer.prompts.whitening_matrix
        return (
            (detections, StepEmbeddings.from_index(index, whitening_matrix) if index else None)
            for detections, index in self._search_with_indexes(sources, actions)
        )

    def search_top_k(
        self, sources: Sources, actions: list[Action], selection: Selection, count: int
    ) -> Iterator[VideoDetections]:
        keys, corpus = self._encoder.load_query_keys(actions), list[IndexedSource]()
        for group in self._index_loader.iter_groups(sources, _MAX_BATCH_SEARCHES):
            if isinstance(group, VideoDetections):
                yield group
            else:
                corpus += group
                # A copy of a file may follow.
                self._index_loader.retained_indexes |= _get_intact_indexes(group)
        if not corpus:
            return
        self._index_loader.retained_indexes = _get_intact_indexes(corpus)  # for the next query
        distinct = {entry.cache_key: entry for entry in corpus}
        queries = self._encoder.encode(keys, self._scorer)
        batch = self._create_batch(list(distinct.values()), keys, queries)
        copy_counts = Counter(entry.cache_key for entry in corpus)
        batch.restrict_to_best(selection, count, list(copy_counts.values()))
        video_numbers = {cache_key: number for number, cache_key in enumerate(distinct)}
        for entry in corpus:
            yield _get_video_detections(batch, video_numbers[entry.cache_key], entry, actions)

    def get_detector_input(self, source: Source, action: Action) -> DetectorInput:
        from mqcli.detectors.weights import load_detector

        index = self._index_loader.load_index(source).video_index
        queries = self._encoder.encode(self._encoder.load_query_keys([action]), self._scorer)
        [search] = create_searches(self._scorer, index, queries)

        def get_window(start: int, end: int) -> FloatArray:
            context = WindowContext(index.compute_gram_factor(start, end))
            return context.build_inputs(search.similarity[start:end])

        return DetectorInput(index.timeline, load_detector(BUNDLED_DETECTOR), get_window, label=0)

    def _search_with_indexes(
        self, sources: Sources, actions: list[Action]
    ) -> Iterator[_DetectionsWithIndex]:
        keys = self._encoder.load_query_keys(actions)
        encode_queries = cache(lambda: self._encoder.encode(keys, self._scorer))

        def search_group(group: list[IndexedSource]) -> Iterator[_DetectionsWithIndex]:
            batch = self._create_batch(group, keys, encode_queries())
            for number, entry in enumerate(group):
                yield _get_video_detections(batch, number, entry, actions), entry.video_index

        def search_groups() -> Iterator[_DetectionsWithIndex]:
            for group in self._index_loader.iter_groups(
                sources, _MAX_BATCH_SEARCHES // max(len(keys), 1)
            ):
                if isinstance(group, VideoDetections):
                    yield group, None
                    continue
                try:
                    yield from search_group(group)
                except DownloadError as error:  # of the text encoder, before the first result
                    for entry in group:
                        yield VideoDetections(entry.source.name, {}, error), None

        return search_groups()

    def _create_batch(
        self, group: list[IndexedSource], keys: list[QueryKey], queries: list[QueryEmbedding]
    ) -> SearchBatch:
        """Results of a corrupt video are not cached."""
        is_cacheable = not any(entry.error for entry in group)
        cache_key = (tuple(entry.cache_key for entry in group), *keys) if is_cacheable else None
        context = SearchContext(
            self._scorer,
            self._score_weights,
            lambda: self._model,
            self._loader.validate_device,
            self._cache,
        )
        return SearchBatch([entry.video_index for entry in group], queries, context, cache_key)

    @cached_property
    def _score_weights(self) -> ScoreWeights:
        return load_score_weights()

    @cached_property
    def _scorer(self) -> SimilarityScorer:
        return load_scorer(self._loader, self._disk_cache, self._progress)

    @cached_property
    def _model(self) -> ProposalModel:
        return ProposalModel()


def _get_video_detections(
    batch: SearchBatch, video_number: int, entry: IndexedSource, actions: list[Action]
) -> VideoDetections:
    by_name = {
        action.name: batch.get_detections(video_number, query_number)
        for query_number, action in enumerate(actions)
    }
    return VideoDetections(entry.source.name, by_name, entry.error, entry.source.video)


def _get_intact_indexes(entries: list[IndexedSource]) -> dict[Hashable, Index]:
    return {entry.cache_key: entry.video_index for entry in entries if not entry.error}
