"""Reading pickled feature files and checkpoints."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from mqcli.errors import FileError
from mqcli.features.external_formats import read_array
from mqcli.runtime.torch_load import load_pickled_tensors


def save_legacy_torch(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)


def save_object_array(content, path):
    np.save(path, np.array([content]))


@pytest.mark.parametrize(
    ("name", "save"),
    [("zip.pt", torch.save), ("legacy.pt", save_legacy_torch), ("objects.npy", save_object_array)],
)
def test_read_array_does_not_execute_pickled_code(tmp_path, name, save):
    marker_path = tmp_path / "executed"

    class MarkerWriter:
        def __reduce__(self):
            return marker_path.touch, ()

    save(MarkerWriter(), tmp_path / name)
    with pytest.raises(FileError, match=name):
        read_array(tmp_path / name)
    assert not marker_path.exists()


def test_read_array_reports_failed_allocation(tmp_path, monkeypatch):
    np.save(path := tmp_path / "a.npy", np.zeros((2, 2)))
    monkeypatch.setattr(np, "load", Mock(side_effect=MemoryError))
    with pytest.raises(FileError, match=r"a\.npy: not enough memory"):
        read_array(path)


def test_legacy_torch_file_loads_unless_truncated(tmp_path):
    tensor, layer = torch.arange(24.0).view(4, 6), torch.nn.BatchNorm1d(3)
    checkpoint = {
        "epoch": 3,
        "views": [tensor.T, tensor[1:, ::2]],
        "state": layer.state_dict(),
        "bfloat16": tensor.bfloat16(),
        "parameter": layer.weight,
    }
    save_legacy_torch(checkpoint, path := tmp_path / "legacy.pth")
    torch.testing.assert_close(load_pickled_tensors(path), checkpoint, rtol=0, atol=0)
    content = path.read_bytes()
    for size in range(1, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(FileError):
            load_pickled_tensors(path)
