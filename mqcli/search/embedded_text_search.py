"""A search of features for texts that are already embedded, as in trained weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mqcli.extraction.loader import FeatureLoader
from mqcli.features.features import Features
from mqcli.moments.moments import Moments
from mqcli.search.calibration import ScoreWeights
from mqcli.search.proposals import ProposalModel, create_searches, list_window_jobs, search_windows
from mqcli.search.self_calibration import load_score_weights, load_scorer
from mqcli.search.similarity import SimilarityScorer
from mqcli.utils.arrays import FloatArray
from mqcli.utils.cache import DiskCache
from mqcli.utils.progress import Progress, ignore_progress


class EmbeddedTextSearch:
    """A `TextSearch` in the embedding space of the backbone of `loader`. It loads on first use."""

    def __init__(self, loader: FeatureLoader, progress: Progress = ignore_progress) -> None:
        self._loader, self._progress = loader, progress

    def __call__(self, features: Features, texts: Sequence[str], embeddings: FloatArray) -> Moments:
        """Return the dense list of each of `texts`, in steps, labelled by its index."""
        if not texts:
            return Moments.from_segments([])
        scorer = self.scorer
        pairs = zip(texts, embeddings, strict=True)
        queries = [scorer.build_query(text, {text: embedding}) for text, embedding in pairs]
        searches = create_searches(scorer, scorer.build_index(features), queries)
        search_windows(list_window_jobs(searches), self._model, self._score_weights)
        parts = [search.get_moments() for search in searches]
        labels = np.arange(len(parts)).repeat(list(map(len, parts)))
        return replace(Moments.concatenate(parts), labels=labels)

    @cached_property
    def scorer(self) -> SimilarityScorer:
        """That of the backbone."""
        return load_scorer(self._loader, DiskCache(), self._progress)

    @cached_property
    def _score_weights(self) -> ScoreWeights:
        return load_score_weights()

    @cached_property
    def _model(self) -> ProposalModel:
        return ProposalModel()
