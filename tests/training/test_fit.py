import math

import numpy as np
import pytest
from safetensors.numpy import load_file

from mqcli.detectors.weights import load_detector
from mqcli.errors import MqError
from mqcli.training.checkpoint import copy_weights
from mqcli.training.linear_classifiers import fit_ridge_probe
from tests.helpers.synthetic_data import TINY_SETTINGS


def test_fit_saves_epoch_with_best_validation_map(train_tiny, monkeypatch):
    scores, snapshots = iter([10.0, 30.0, 20.0, 31.0]), []

    def get_next_score(detector, *_):
        snapshots.append(copy_weights(detector))
        return next(scores)

    monkeypatch.setattr("mqcli.training.fit.compute_validation_map", get_next_score)
    result, weights = train_tiny(epochs=3, schedule="thesis", model="remot-plus")
    assert (result.epoch, result.validation_map) == (2, 31.0)  # measured again once calibrated
    saved = copy_weights(load_detector(weights))
    is_saved = [
        all(np.array_equal(saved[name], snapshot[name]) for name in saved) for snapshot in snapshots
    ]
    assert is_saved == [False, True, False, True]


def test_fit_stores_ridge_probe_in_weights(train_tiny, load_dataset):
    tensors = load_file(train_tiny(settings=TINY_SETTINGS | {"probe": True})[1])
    weights, biases = fit_ridge_probe(load_dataset()[0])
    np.testing.assert_allclose(tensors["head.probe.weight"], weights, rtol=1e-6)
    np.testing.assert_allclose(tensors["head.probe.bias"], biases, rtol=1e-6)


def test_fit_raises_if_loss_is_not_finite(train_tiny, monkeypatch):
    monkeypatch.setattr("mqcli.training.trainer.Trainer.train_step", lambda *_: math.nan)
    with pytest.raises(MqError, match=r"diverged in epoch 1.*6 of 6 batches"):
        train_tiny()
