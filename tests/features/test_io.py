"""Feature files of every format, as the input of a trained detector."""

import re

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

from mqcli.errors import FileError
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.io import FeatureRequirements, read_feature_file
from mqcli.features.native_format import save_features
from mqcli.features.sources import Source
from mqcli.query import Searcher
from tests.helpers.synthetic_data import STEP_SECONDS, make_embeddings

DURATION_SECONDS = 25
EMBEDDINGS = make_embeddings(DURATION_SECONDS, [(0, 5, 15)])
FEATURE_DIM = EMBEDDINGS.shape[1]
CROPS = EMBEDDINGS[:, None] + np.linspace(-4.5, 4.5, 10)[:, None]
TENSOR = torch.tensor(EMBEDDINGS)


def write_hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def write_native(path, step_seconds=STEP_SECONDS):
    config = FeatureConfig("test", "", step_seconds, "")
    save_features(Features(EMBEDDINGS, config, DURATION_SECONDS), path, "")


def write_nan_at_step_3(path):
    embeddings = EMBEDDINGS.copy()
    embeddings[3] = np.nan
    np.save(path, embeddings)


def get_moments_without_input(result):
    assert result.error is None
    return [moment._replace(input="") for moment in result.moments]


VALID_FILES = {
    "float16.npy": lambda path: np.save(path, EMBEDDINGS.astype(np.float16)),
    "float64-big-endian.npy": lambda path: np.save(path, EMBEDDINGS.astype(">f8")),
    "transposed.npy": lambda path: np.save(path, EMBEDDINGS.T),
    "ten-crops.npy": lambda path: np.save(path, CROPS),
    "ten-crops-first.npz": lambda path: np.savez(path, x=CROPS.swapaxes(0, 1)),
    "preferred-key.npz": lambda path: np.savez(path, feats=EMBEDDINGS, logits=EMBEDDINGS[:, :3]),
    "one-matrix.npz": lambda path: np.savez_compressed(path, x=EMBEDDINGS, times=np.arange(50.0)),
    "ego4d.PT": lambda path: torch.save(TENSOR[:, None], path),
    "legacy.pt": lambda path: torch.save(TENSOR, path, _use_new_zipfile_serialization=False),
    "external.safetensors": lambda path: safetensors.torch.save_file({"x": TENSOR}, path),
    "one-dataset.h5": lambda path: write_hdf5(path, {"data": EMBEDDINGS}),
    "native.safetensors": write_native,
}
# name: the writer, and a pattern of the error message
INVALID_FILES = {
    "wrong-dimension.npy": (
        lambda path: np.save(path, np.zeros((9, 7))),
        f"dimension is 7, but .*w.safetensors.* takes {FEATURE_DIM}",
    ),
    "wrong-step.safetensors": (
        lambda path: write_native(path, step_seconds=2),
        "every 2 s, but .* every 0.5 s",
    ),
    "nan.npy": (write_nan_at_step_3, "step 3 contains NaN"),
    "overflow.npy": (lambda path: np.save(path, EMBEDDINGS * 1e30), "above 65504"),
    "vector.npy": (lambda path: np.save(path, EMBEDDINGS[0]), rf"shape is \({FEATURE_DIM},\)"),
    "empty.npy": (lambda path: np.save(path, EMBEDDINGS[:0]), rf"shape is \(0, {FEATURE_DIM}\)"),
    "ambiguous.npz": (
        lambda path: np.savez(path, rgb=EMBEDDINGS, flow=EMBEDDINGS),
        r"several arrays \(rgb, flow\)",
    ),
    "objects.npy": (lambda path: np.save(path, np.array([{}])), "numeric arrays"),
    **{
        f"text{suffix}": (lambda path: path.write_text("plain text content"), "not a")
        for suffix in (".npy", ".npz", ".pt", ".h5", ".safetensors")
    },
}


@pytest.fixture(scope="module")
def searcher(trained_directory):
    return Searcher(trained_directory / "w.safetensors", device="cpu")


@pytest.fixture(scope="module")
def reference_path(tmp_path_factory):
    np.save(path := tmp_path_factory.mktemp("reference") / "v.npy", EMBEDDINGS)
    return path


@pytest.fixture(scope="module")
def expected_moments(searcher, reference_path):
    moments = get_moments_without_input(next(searcher.query(reference_path)))
    assert moments
    return moments


@pytest.mark.parametrize("name", VALID_FILES)
def test_query_result_is_independent_of_file_format(searcher, expected_moments, tmp_path, name):
    VALID_FILES[name](tmp_path / name)
    assert get_moments_without_input(next(searcher.query(tmp_path / name))) == expected_moments


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_query_concatenates_rgb_and_flow(searcher, expected_moments, tmp_path, axes):
    rgb, flow = np.hsplit(EMBEDDINGS, 2)
    np.save(tmp_path / "v_rgb.npy", np.vstack([rgb, rgb[-1:]]).transpose(axes))
    np.save(tmp_path / "v_flow.npy", flow.transpose(axes))
    [result] = searcher.query(tmp_path)
    assert get_moments_without_input(result) == expected_moments
    np.save(tmp_path / "v_flow.npy", flow[:30].transpose(axes))
    assert not next(searcher.query(tmp_path)).moments


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_time_axis_of_square_matrix_is_the_smoother_one(tmp_path, axes):
    expected = np.random.default_rng(0).normal(size=(32, 32)).cumsum(0)
    np.save(path := tmp_path / "v.npy", expected.transpose(axes))
    requirements = FeatureRequirements(FeatureConfig.from_step(1), 32, "test")
    actual = read_feature_file(Source.from_path(path), requirements).embeddings
    np.testing.assert_array_equal(actual, expected)


def test_query_rejects_step_that_contradicts_annotated_duration(searcher, reference_path, tmp_path):
    (path := tmp_path / "v.json").write_text(
        '{"database": {"v": {"duration": 50, "annotations": []}}}'
    )
    [result] = searcher.query(searcher.sources(reference_path, path))
    assert re.search("are 25 s, but .* 50 s", str(result.error))
    assert not result.moments


def test_query_expands_hdf5_file_into_videos(searcher, expected_moments, tmp_path):
    path = tmp_path / "all.hdf5"
    write_hdf5(path, {"v_1/c3d_features": EMBEDDINGS[:9], "v_2.x": EMBEDDINGS})
    first, second = searcher.query(tmp_path)
    assert (first.input, second.input) == (f"{path}/v_1", f"{path}/v_2.x")
    actual = [(moment.action, moment.rank) for moment in get_moments_without_input(second)]
    assert actual == [(moment.action, moment.rank) for moment in expected_moments]


@pytest.mark.parametrize("name", INVALID_FILES)
def test_query_reports_invalid_file_and_continues(searcher, reference_path, tmp_path, name):
    write_file, pattern = INVALID_FILES[name]
    write_file(tmp_path / name)
    invalid, valid = searcher.query([tmp_path / name, reference_path])
    assert isinstance(invalid.error, FileError)
    assert re.search(f"{name}: .*{pattern}", str(invalid.error))
    assert not invalid.moments
    assert valid.moments
