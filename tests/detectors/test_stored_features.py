"""The stored feature file: 2 s of black frames, then 3 s of Big Buck Bunny."""

import pytest

from mqcli.features.native_format import load_features
from mqcli.query import Searcher
from tests.detectors.factories import STORED_DIRECTORY

pytestmark = pytest.mark.real_backbone


def test_stored_features_give_pinned_results():
    path = STORED_DIRECTORY / "features-1.safetensors"
    assert load_features(path).embeddings.astype(float).sum() == pytest.approx(13.969059705734253)
    [result] = Searcher().query(path, "a cartoon rabbit")
    [moment] = result.moments
    assert (moment.start, moment.end) == pytest.approx((2, 5), abs=0.5)
