import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from mqcli.detectors.config import WEIGHTS_FORMAT
from mqcli.detectors.weights import load_detector, save_detector
from mqcli.errors import FileError
from mqcli.features.native_format import FEATURES_FORMAT
from mqcli.info import describe
from mqcli.query import Searcher
from tests.detectors.factories import (
    ARCHITECTURES,
    OPTIONAL_PARTS,
    STORED_DIRECTORY,
    compute_proposals,
    make_random_features,
    make_small_detector,
    parametrize_architectures,
)

# File name -> its best moment (action, rank, start, end, score), and its moment count.
STORED_RESULTS = {
    "weights-1-trained": (("b", 1, 11.94, 16.64, 0.1635), 57),
    "weights-1-imported": (("b", 1, 0, 7.36, 0.1942), 46),
    "weights-2-points": (("b", 1, 0.25, 1.66, 0.0313), 122),
    "weights-3-joined": (("cut", 1, 5.14, 19.96, 0.2643), 142),
    "weights-4-sequence": (("b", 1, 11.0, 16.93, 0.4198), 55),
}


@parametrize_architectures
def test_save_and_load_round_trip(model, overrides, tmp_path):
    detector = make_small_detector(model, overrides, standardises=True, **OPTIONAL_PARTS)
    save_detector(detector, path := tmp_path / "w.safetensors")
    loaded, windows = load_detector(path), [make_random_features(30)]
    assert loaded.spec == detector.spec
    actual, expected = compute_proposals(loaded, windows), compute_proposals(detector, windows)
    torch.testing.assert_close(actual, expected)
    assert describe(path)["parameters"] == sum(tensor.numel() for tensor in detector.parameters())


def test_save_detector_uses_pinned_tensor_names(tmp_path):
    """A renamed module attribute needs an entry in the mapping table of weights.py."""
    names, path = set(), tmp_path / "w.safetensors"
    for model, overrides in ARCHITECTURES:
        spec_fields = {"standardises": True, "projects_input": True, **OPTIONAL_PARTS}
        save_detector(make_small_detector(model, overrides, **spec_fields), path)
        names.update(safetensors.numpy.load_file(path))
    # One entry for each module, with N for an index.
    modules = {re.sub(r"\.\d+", ".N", re.sub(r"\.(weight|bias)$", "", name)) for name in names}
    expected = Path(__file__).with_name("stored_tensor_names.txt").read_text().split()
    assert sorted(modules) == expected


@pytest.mark.parametrize("name", STORED_RESULTS)
def test_stored_weights_give_pinned_results(tmp_path, name):
    path, (best_moment, moment_count) = (
        STORED_DIRECTORY / f"{name}.safetensors",
        STORED_RESULTS[name],
    )
    np.save(tmp_path / "v.npy", np.sin(np.arange(160).reshape(40, 4) ** 1.5))
    [result] = Searcher(path).query(tmp_path / "v.npy", dense=True)
    assert result.moments[0][1:] == pytest.approx(best_moment, abs=1e-3)
    assert len(result.moments) == moment_count
    metadata = describe(path)
    assert metadata["format_version"] == int(name.split("-")[1])
    assert metadata["parameters"] == sum(map(torch.numel, load_detector(path).parameters()))


def test_saving_stored_weights_reproduces_their_tensors(tmp_path):
    path = STORED_DIRECTORY / "weights-3-joined.safetensors"
    save_detector(load_detector(path), tmp_path / "w.safetensors")
    actual, expected = map(safetensors.numpy.load_file, (tmp_path / "w.safetensors", path))
    np.testing.assert_equal(actual, expected)


def test_stored_files_cover_every_format_version():
    paths = list(STORED_DIRECTORY.iterdir())
    assert {path.stem for path in paths} == {*STORED_RESULTS, "features-1"}
    actual = {(metadata["kind"], metadata["format_version"]) for metadata in map(describe, paths)}
    assert actual == {
        (file_format.kind, version)
        for file_format in (WEIGHTS_FORMAT, FEATURES_FORMAT)
        for version in range(1, file_format.version + 1)
    }


MINIMAL_SPEC = {"input_width": 2, "classes": []}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({}, "mq weights file"),
        ({"kind": "weights", "version": 99}, "99.*upgrade"),
        ({"kind": "weights", "version": 1, "spec": MINIMAL_SPEC}, "do not match.*Missing key"),
        (
            {"kind": "weights", "version": 2, "spec": MINIMAL_SPEC | {"pyramid": "__init__"}},
            "mq weights file",
        ),
    ],
)
def test_load_detector_rejects_invalid_file(tmp_path, header, message):
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "w", {"mq": json.dumps(header)})
    with pytest.raises(FileError, match=message):
        load_detector(tmp_path / "w")


def test_load_detector_rejects_non_finite_tensor(tmp_path):
    detector = make_small_detector("remot-plus", {})
    detector.state_dict()["head.scales"][0] = torch.nan
    save_detector(detector, tmp_path / "w.safetensors")
    with pytest.raises(FileError, match=r"head\.scales contains NaN"):
        load_detector(tmp_path / "w.safetensors")
