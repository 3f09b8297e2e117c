"""Simulated out-of-memory errors, with the types and messages that torch raises."""

import weakref

import pytest
import torch

from mqcli.detectors.model import Detector
from mqcli.errors import MqError
from mqcli.runtime.memory import run_with_oom_fallback
from mqcli.train import train
from tests.helpers.synthetic_data import TINY_TRAIN_OPTIONS, write_dataset

MPS_MESSAGE = "MPS backend out of memory (MPS allocated: 8.00 GiB, other allocations: 1.00 GiB)"


@pytest.mark.parametrize(
    ("error_type", "message"),
    [
        (torch.OutOfMemoryError, "CUDA out of memory"),
        (torch.AcceleratorError, "CUDA error: out of memory"),
        (
            RuntimeError,
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        ),
        (RuntimeError, MPS_MESSAGE),
        (RuntimeError, "Invalid buffer size: 18.00 GiB"),
    ],
)
def test_fallback_frees_tensors_and_halves_batch_down_to_one_item(error_type, message):
    live_tensors = weakref.WeakSet()

    def run_batch(batch):
        assert not live_tensors
        live_tensors.add(tensor := torch.tensor(batch))
        if tensor.sum() > 5:
            raise error_type(message)
        return batch

    assert run_with_oom_fallback(run_batch, [1, 2, 3, 4, 5]) == [1, 2, 3, 4, 5]
    with pytest.raises(MqError, match="the GPU is out of memory"):
        run_with_oom_fallback(run_batch, [1, 6])


def test_fallback_propagates_other_errors():
    with pytest.raises(RuntimeError, match="invalid for input of size 2"):
        run_with_oom_fallback(lambda batch: torch.tensor(batch).view(3), [1, 2])


def test_training_halves_batch_when_mps_is_out_of_memory(tmp_path, monkeypatch):
    predict, batch_sizes = Detector.predict, []

    def predict_one_window(detector, windows):
        batch_sizes.append(len(windows))
        if len(windows) > 1:
            raise RuntimeError(MPS_MESSAGE)
        return predict(detector, windows)

    monkeypatch.setattr(Detector, "predict", predict_one_window)
    inputs, annotations = write_dataset(tmp_path) / "features", tmp_path / "moments.csv"
    train(inputs, annotations, tmp_path / "w.safetensors", **TINY_TRAIN_OPTIONS | {"epochs": 1})
    assert batch_sizes[0] > batch_sizes[-1] == 1
