"""The similarity of each step to a query, on a scale that compares across queries and videos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mqcli.features.features import Features
from mqcli.search.background import BackgroundPrompts
from mqcli.search.calibration import SimilarityScale
from mqcli.search.index import Index, compute_all_dot_products
from mqcli.search.wording import count_words
from mqcli.utils.arrays import FloatArray, normalize_l2

# A longer caption of the same frame has a higher cosine.
_REFERENCE_WORD_COUNT, _LENGTH_BIAS = 4, 0.4
_UNIT_STD = 0.8  # one unit of similarity, in standard deviations of the background prompts
# From the cosine distance to an exemplar, to the scale of a text's similarity.
_DISTANCE_OFFSET, _DISTANCE_GAIN, _MIN_DISTANCE = -0.8, 3.2, 0.03
_SOFT_CLIP_START, _SOFT_CLIP_SLOPE = 3.0, 0.25
_MAX_BASELINE = 1.5
# From the position between the video's median (0) and an exemplar (1), to the same scale.
_CONTRAST_OFFSET, _CONTRAST_GAIN, _CONTRAST_SHARPNESS, _CONTRAST_RIDGE = 1.0, 2.6, 2.5, 0.01
_EXEMPLAR_SHARPNESS = 0.7
# The exemplars' weight, by the similarity of the text to them.
_TEXT_SIMILARITIES, _EXEMPLAR_WEIGHTS = (0.5, 2.5), (0.9, 0.3)
_BLEND_GAIN = 0.5  # restores the variance that averaging two curves removes
_NEGATIVE_MARGIN, _NEGATIVE_WEIGHT = 0.25, 2.0
# Added for a negative query that extends the text: a true attribute barely raises the cosine of
# its caption, but a false one lowers it.
_ATTRIBUTE_MARGIN = 0.7


class QueryEmbedding(NamedTuple):
    """One action, as vectors."""

    vectors: (
        FloatArray  # (n, feature_dim): its text if it has one, negative queries, then exemplars
    )
    text_biases: FloatArray  # (texts,)
    exemplars: FloatArray  # (exemplars, whitened_dim), of unit length
    exemplar_weight: float
    word_count: int
    has_text: bool


@dataclass(frozen=True)
class SimilarityScorer:
    """Unrelated text has a similarity of about 0, give or take 1; a true caption of about 3."""

    prompts: BackgroundPrompts
    scale: SimilarityScale
    is_adaptive: bool = False  # whether `scale` is an estimate, which each video corrects

    def build_index(self, features: Features) -> Index:
        """Return the index of `features`, whose dot products with texts follow `scale`."""
        index = Index.from_features(features, self.prompts)
        if not self.is_adaptive:
            return index
        is_intact = features.compute_intact_mask()
        scale = self._get_scale(features.embeddings[is_intact if is_intact.any() else ...])
        gain = self.scale.std / scale.std
        return replace(
            index,
            mean=gain * index.mean,
            scales=gain * index.scales,
            whitened_norms=gain * index.whitened_norms,
            hubness_bias=gain * (index.hubness_bias + scale.mean) - self.scale.mean,
        )

    def build_query(
        self,
        text: str,
        text_embeddings: Mapping[str, FloatArray],
        exemplars: Sequence[FloatArray] = (),
        negative_texts: Sequence[str] = (),
    ) -> QueryEmbedding:
        """Combine an action's parts.

        Args:
            text: Its caption, or "" if `exemplars` alone describe it.
            text_embeddings: Has an entry for `text` and for each of `negative_texts`.
            exemplars: The features of each exemplar, (steps, feature_dim).
            negative_texts: Captions of what to exclude.
        """
        texts = [*filter(None, [text]), *negative_texts]
        vectors = [text_embeddings[caption] for caption in texts]
        word_counts = np.array(list(map(count_words, texts)), np.float32)
        text_biases = _LENGTH_BIAS * np.log(word_counts / _REFERENCE_WORD_COUNT)
        if text:
            text_biases[1:] -= [
                _ATTRIBUTE_MARGIN * negative.startswith(f"{text} ") for negative in negative_texts
            ]
        frames = [normalize_l2(features.astype(np.float32)) for features in exemplars]
        whitening = self.prompts.whitening_matrix
        means = [normalize_l2(features @ whitening.T).mean(0) for features in frames]
        whitened = normalize_l2(np.array(means, np.float32).reshape(-1, len(whitening)))
        exemplar_weight = float(bool(frames))
        if text and frames:
            peaks = [
                _normalize(
                    x @ vectors[0], self.prompts.compute_hubness_bias(x), self._get_scale(x)
                ).max()
                for x in frames
            ]
            similarity = np.mean(peaks) - text_biases[0]
            exemplar_weight = float(np.interp(similarity, _TEXT_SIMILARITIES, _EXEMPLAR_WEIGHTS))
        return QueryEmbedding(
            np.vstack([*vectors, whitened @ whitening]),
            text_biases,
            whitened,
            exemplar_weight,
            count_words(text) if text else _REFERENCE_WORD_COUNT,
            bool(text),
        )

    def compute_curves(self, index: Index, queries: Sequence[QueryEmbedding]) -> list[FloatArray]:
        """Return the similarity of each of `queries` at every step of `index`."""
        products = index.compute_dot_products(np.vstack([query.vectors for query in queries]))
        ends = np.cumsum([len(query.vectors) for query in queries])
        return [
            self._combine(query_products, query, index)
            for query, query_products in zip(queries, np.split(products, ends[:-1]), strict=True)
        ]

    def compute_peak_bounds(
        self, indexes: Sequence[Index], queries: Sequence[QueryEmbedding]
    ) -> FloatArray:
        """Return a similarity that no step exceeds, (indexes, queries), without computing curves.

        A negative query only lowers a curve. With exemplars, the bound is infinite.
        """
        if any(query.exemplar_weight for query in queries):
            return np.full((len(indexes), len(queries)), np.inf)
        products = compute_all_dot_products(indexes, np.array([q.vectors[0] for q in queries]))
        curves = _normalize(products, np.concatenate([x.hubness_bias for x in indexes]), self.scale)
        starts = np.cumsum([0, *(len(index.scales) for index in indexes[:-1])])
        text_biases = np.array([query.text_biases[0] for query in queries])
        return np.maximum.reduceat(curves, starts, axis=1).T - text_biases

    def _combine(self, products: FloatArray, query: QueryEmbedding, index: Index) -> FloatArray:
        text_count = len(query.text_biases)
        text_products, exemplar_products = products[:text_count], products[text_count:]
        curves = _normalize(text_products, index.hubness_bias, self.scale)
        curves = index.map_to_steps(curves - query.text_biases[:, None])
        curve = curves[0] if query.has_text else np.zeros(curves.shape[1], np.float32)
        if weight := query.exemplar_weight:
            cosines = exemplar_products / index.whitened_norms
            exemplar_curve = index.map_to_steps(_compare_exemplars(cosines, query, index))
            curve = (1 - weight) * curve + weight * exemplar_curve
            curve *= 1 + _BLEND_GAIN * weight * (1 - weight)
        if len(negatives := curves[int(query.has_text) :]):
            lead = negatives.max(0) - curve + _NEGATIVE_MARGIN
            curve = curve - (_NEGATIVE_WEIGHT * lead).clip(0, curve.clip(min=0))
        return curve

    def _get_scale(self, features: FloatArray) -> SimilarityScale:
        return self.scale.adapt(self.prompts, features) if self.is_adaptive else self.scale


def _normalize(cosines: FloatArray, hubness_bias: FloatArray, scale: SimilarityScale) -> FloatArray:
    return (cosines - hubness_bias - scale.mean) / (_UNIT_STD * scale.std)


def _compare_exemplars(cosines: FloatArray, query: QueryEmbedding, index: Index) -> FloatArray:
    """(exemplars, vectors) -> (vectors,). The nearest exemplar counts most."""
    curves = np.maximum(_score_distance(cosines), _score_contrast(cosines, query.exemplars, index))
    return np.log(np.exp(_EXEMPLAR_SHARPNESS * curves).mean(0)) / _EXEMPLAR_SHARPNESS


def _score_distance(cosines: FloatArray) -> FloatArray:
    """Score frames that resemble an exemplar as a whole, above the video's baseline."""
    distances = (1 - cosines).clip(min=0) + _MIN_DISTANCE
    curves = _DISTANCE_OFFSET - _DISTANCE_GAIN * np.log(distances)
    peaks, medians = curves.max(1, keepdims=True), np.median(curves, 1, keepdims=True)
    baselines = np.clip(medians - _MAX_BASELINE, 0, peaks - _soft_clip(peaks))
    return np.minimum(curves - baselines, _soft_clip(curves))


def _score_contrast(cosines: FloatArray, exemplars: FloatArray, index: Index) -> FloatArray:
    """Score frames that differ from the video's median in the way that an exemplar does.

    Under a fixed camera, two crossings by different people are less alike than either is to the
    empty scene, but they leave it in the same direction.
    """
    # Only components orthogonal to the median count, or any change would approach any exemplar.
    median_cosines = (exemplars @ index.median)[:, None]
    projections = cosines - median_cosines * index.median_products
    positions = projections / (1 - median_cosines**2 + _CONTRAST_RIDGE)
    return _CONTRAST_OFFSET + _CONTRAST_GAIN * np.tanh(_CONTRAST_SHARPNESS * positions)


def _soft_clip(values: FloatArray) -> FloatArray:
    """Keep `values` in the range that the detector was trained on."""
    return np.minimum(values, _SOFT_CLIP_START + _SOFT_CLIP_SLOPE * (values - _SOFT_CLIP_START))
