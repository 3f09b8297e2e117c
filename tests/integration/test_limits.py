"""Input that exceeds a limit is rejected quickly, without a large allocation."""

import re
import resource
import zipfile

import h5py
import numpy as np
import pytest
import torch

from mqcli.errors import FileError, UsageError
from mqcli.query import Searcher
from mqcli.train import train


def write_sparse_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (10**10, 12), "f4", chunks=(1000, 12))


def write_zip_with_false_size(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("features.npy", b"x")
        archive.infolist()[0].file_size = 10**11


def write_expanded_tensor(path):
    torch.save(torch.ones(1).expand(10**10, 12), path)


def write_sparse_npy(path):
    np.lib.format.open_memmap(path, "w+", np.float32, (10**8, 12))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("v.h5", write_sparse_hdf5),
        ("v.npz", write_zip_with_false_size),
        ("v.pt", write_expanded_tensor),
        ("v.npy", write_sparse_npy),
    ],
)
def test_query_rejects_oversized_array(trained_directory, tmp_path, name, write):
    write(tmp_path / name)
    [result] = Searcher(trained_directory / "w.safetensors").query(tmp_path / name)
    assert f"{name}: holds" in str(result.error)
    assert "the limit is 4 GB" in str(result.error)


def test_query_does_not_traverse_nested_dictionaries(trained_directory, tmp_path):
    nested = {}
    for _ in range(60):
        nested = {"left": nested, "right": nested}
    torch.save(nested, tmp_path / "v.pt")
    [result] = Searcher(trained_directory / "w.safetensors").query(tmp_path / "v.pt")
    assert re.search(r"v\.pt: .*no .*array", str(result.error))


@pytest.mark.parametrize(
    ("name", "cause"), [("/dev/zero", "limit of 1 GB"), ("nested.json", "depth limit")]
)
def test_evaluate_rejects_unbounded_or_deeply_nested_annotations(run_mq, tmp_path, name, cause):
    (tmp_path / "nested.json").write_text('{"database":' + "[" * 10**5 + "]" * 10**5 + "}")

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)

    arguments = ("evaluate", "predictions.jsonl", "--annotations", name)
    process = run_mq(*arguments, cwd=tmp_path, preexec_fn=limit_memory, timeout=60)
    assert process.returncode == 1
    assert cause in process.stderr


def test_query_rejects_too_many_actions():
    with pytest.raises(UsageError, match=r"10,001.*10,000"):
        Searcher().query("v.mp4", map(str, range(10_001)))


@pytest.mark.parametrize(
    ("feature_dim", "class_count", "pattern"),
    [(40_000, 1, "40,000.*32,768"), (4, 10_001, "10,001.*10,000")],
)
def test_train_rejects_too_many_dimensions_or_classes(tmp_path, feature_dim, class_count, pattern):
    np.save(tmp_path / "v.npy", np.ones((9, feature_dim)))
    lines = "".join(f"v,{label},1,2\n" for label in range(class_count))
    (tmp_path / "a.csv").write_text(f"video,action,start,end\n{lines}")
    with pytest.raises(FileError, match=pattern):
        train(
            tmp_path / "v.npy",
            tmp_path / "a.csv",
            tmp_path / "w.safetensors",
            step_seconds=1,
            layout="time-first",
        )
