"""Commands report a corrupt feature or weights file by name."""

import shutil

import numpy as np
import pytest

from mqcli.backbones.registry import BACKBONES, DEFAULT_BACKBONE
from mqcli.errors import FileError
from mqcli.features.features import Features
from mqcli.features.native_format import save_features
from mqcli.info import describe
from mqcli.query import Searcher
from mqcli.utils.filesystem import BUNDLED_DETECTOR

CORRUPTIONS = {
    "data": lambda content: content[:-64] + bytes(64),
    "truncated": lambda content: content[:-64],
    "zeroed header": lambda content: bytes(64) + content[64:],
    "kind": lambda content: content.replace(b"features", b"featurds", 1),
    "step": lambda content: content.replace(b"0.5", b"0.7", 1),
    "metadata key": lambda content: content.replace(b'"mq"', b'"mp"', 1),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_feature_file_in_directory_is_reported(tmp_path, corruption):
    embeddings = np.random.default_rng(0).normal(size=(8, 768)).astype(np.float16)
    features = Features(embeddings, BACKBONES[DEFAULT_BACKBONE].feature_config, 4.0)
    intact_path, corrupt_path = (tmp_path / f"features/{name}.safetensors" for name in "ab")
    save_features(features, intact_path, "")
    corrupt_path.write_bytes(CORRUPTIONS[corruption](intact_path.read_bytes()))
    intact, corrupt = Searcher().query(intact_path.parent, "a rabbit")
    assert intact.error is None
    assert str(corrupt.error).startswith(f"{corrupt_path}: ")
    with pytest.raises(FileError, match=r"b\.safetensors: .*corrupt"):
        describe(corrupt_path)


@pytest.mark.parametrize("read", [describe, Searcher])
def test_corrupt_weights_are_reported(tmp_path, read):
    path = shutil.copy(BUNDLED_DETECTOR, tmp_path / "w.safetensors")
    path.write_bytes(CORRUPTIONS["data"](path.read_bytes()))
    with pytest.raises(FileError, match=r"w\.safetensors: .*does not match its checksum"):
        read(path)
