"""The correction of an estimated similarity scale by each video."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.search.background import BackgroundPrompts
from mqcli.search.calibration import SimilarityScale
from mqcli.search.similarity import SimilarityScorer
from mqcli.utils.arrays import normalize_l2

TEXTS, FRAMES = normalize_l2(np.random.default_rng(0).normal(0.2, 1, (2, 60, 24)).astype("f4"))
PROMPTS = BackgroundPrompts.from_embeddings(TEXTS)
SCALE = SimilarityScale.fit(PROMPTS, FRAMES)


def compute_curve(scorer, exemplars):
    index = scorer.build_index(Features(FRAMES, FeatureConfig.from_step(0.5), len(FRAMES) / 2))
    query = scorer.build_query("a dog", {"a dog": TEXTS[0]}, exemplars)
    return scorer.compute_curves(index, [query])[0]


@given(st.floats(2, 20) | st.floats(-20, -2), st.floats(3, 9) | st.floats(0.1, 0.3), st.booleans())
def test_video_replaces_wrong_estimate(offset, ratio, has_exemplar):
    estimate = SimilarityScale(SCALE.mean + offset * SCALE.std, ratio * SCALE.std)
    exemplars = [FRAMES] * has_exemplar
    curve = compute_curve(SimilarityScorer(PROMPTS, estimate, is_adaptive=True), exemplars)
    expected = compute_curve(SimilarityScorer(PROMPTS, SCALE), exemplars)
    assert curve == pytest.approx(expected, abs=0.01)


def test_video_keeps_close_estimate():
    estimate = SimilarityScale(SCALE.mean + 0.1 * SCALE.std, 1.05 * SCALE.std)
    adapted = estimate.adapt(PROMPTS, FRAMES)
    assert adapted.mean == pytest.approx(estimate.mean, abs=0.01 * SCALE.std)
    assert adapted.std == pytest.approx(estimate.std, rel=0.01)
