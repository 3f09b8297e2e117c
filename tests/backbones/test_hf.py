"""`--backbone hf:`, with small random models in directories and in a simulated hub cache."""

import json
import pickle
import shutil
import sys
from functools import cache

import numpy as np
import pytest
import torch
from huggingface_hub import HfApi, constants
from huggingface_hub.hf_api import ModelInfo, RepoFile
from PIL import Image
from safetensors.torch import load_file, save_file

from mqcli import Extractor, Searcher
from mqcli.backbones.registry import get_backbone, resolve_feature_config
from mqcli.errors import UsageError
from mqcli.features.native_format import load_features
from mqcli.info import describe
from tests.helpers.tiny_models import OPEN_CLIP_CONFIG, write_model
from tests.helpers.video_fixtures import write_video

OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40


@pytest.fixture(scope="module")
def get_model(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_once = cache(write_model)
    return lambda kind, seed=0: write_once(root / f"{kind}{seed}", kind, seed)


@pytest.fixture(scope="module")
def frames():
    """Noise: 4 s in red, and then 4 s in blue."""
    noise = np.random.default_rng(0).integers(0, 60, (80, 6, 8, 3), np.uint8)
    noise[:40, ..., 0] += 190
    noise[40:, ..., 2] += 190
    return noise.repeat(8, axis=1).repeat(8, axis=2)


@pytest.fixture(scope="module")
def video(tmp_path_factory, frames):
    return write_video(tmp_path_factory.mktemp("videos") / "colours.mp4", list(frames))


@pytest.fixture
def model_copy(get_model, tmp_path):
    return shutil.copytree(get_model("clip"), tmp_path / "model")


@pytest.fixture
def publish_model(get_model, tmp_path, monkeypatch):
    """Return a function that adds a commit of owner/model to the hub cache, as its latest."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--owner--model"

    def publish(commit, seed):
        snapshot = shutil.copytree(get_model("clip", seed), repository / "snapshots" / commit)
        files = [RepoFile(path=path.name, size=1, oid="0") for path in snapshot.iterdir()]
        with monkeypatch.context() as patch:
            patch.setattr(HfApi, "repo_info", lambda *_, **__: ModelInfo(id="", sha=commit))
            patch.setattr(HfApi, "list_repo_tree", lambda *_, **__: files)
            assert load_backbone("owner/model@main").feature_config.commit == commit

    return publish


def load_backbone(location):
    return get_backbone(resolve_feature_config(f"hf:{location}"))


def extract(video, directory, location, **options):
    [extraction] = Extractor(f"hf:{location}", **options).extract(video, directory)
    assert not extraction.error
    return extraction.output


def search(searcher, inputs, actions="a red wall", **options):
    [result] = searcher.query(inputs, actions, dense=True, **options)
    assert not result.error
    assert result.moments
    return [(moment.action, moment.start, moment.end, moment.score) for moment in result.moments]


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize("kind", ["clip", "siglip", "xclip", "open_clip"])
def test_model_finds_exemplar_and_searches_its_features(kind, get_model, video, frames, tmp_path):
    searcher = Searcher(backbone=f"hf:{get_model(kind)}")
    Image.fromarray(frames[60]).save(image := tmp_path / "blue.png")
    _, start, end, _ = search(searcher, video, (), like=str(image))[0]
    assert (start, end) == pytest.approx((4, 8), abs=0.6)
    features = extract(video, tmp_path / "features", get_model(kind))
    assert search(searcher, features) == search(searcher, video)


@pytest.mark.parametrize("kind", ["clip", "siglip", "naflex"])
def test_embeddings_equal_those_of_transformers(kind, get_model, frames):
    from transformers import AutoModel, AutoProcessor

    directory, texts = get_model(kind), ["a dog", "a long text"]
    inputs = AutoProcessor.from_pretrained(directory)(
        images=frames[0], text=texts, padding="max_length", max_length=24, return_tensors="pt"
    )
    with torch.no_grad():
        expected = AutoModel.from_pretrained(directory)(**inputs)
    encoder = load_backbone(directory).open_vocabulary.load_text_encoder()
    assert encoder.encode_clips(frames[:1, None]) == pytest.approx(
        expected.image_embeds.numpy(), abs=1e-3
    )
    text_embeddings = torch.from_numpy(encoder.encode_texts(texts))
    assert torch.cosine_similarity(text_embeddings, expected.text_embeds).min() > 0.9999


@pytest.mark.parametrize(("quality", "clip_count"), [("fast", 4), ("balanced", 8), ("best", 16)])
def test_quality_sets_clip_count_of_video_model(quality, clip_count, get_model, video, tmp_path):
    features = load_features(extract(video, tmp_path, get_model("xclip"), quality=quality))
    assert features.embeddings.shape == (16, 32)
    assert len(np.unique(features.embeddings, axis=0)) == clip_count


def test_result_is_independent_of_cache_and_other_actions(
    get_model, video, cache_directory, monkeypatch
):
    backbone = f"hf:{get_model('clip')}"
    expected = search(Searcher(backbone=backbone), video)
    with monkeypatch.context() as patch:  # a cached query loads no model
        patch.setitem(sys.modules, "mqcli.backbones.hf.encoder", None)
        assert search(Searcher(backbone=backbone), video) == expected
    assert search(Searcher(backbone=f"hf:{get_model('clip', 1)}"), video) != expected
    shutil.rmtree(cache_directory)
    moments = search(Searcher(backbone=backbone), video, ["a", "a red wall", "many more words"])
    assert [moment for moment in moments if moment[0] == "a red wall"] == expected


def test_weights_keep_their_commit(publish_model, video, invoke_mq, tmp_path):
    publish_model(OLD_COMMIT, seed=0)
    (tmp_path / "moments.csv").write_text("video,action,start,end\ncolours,blue,4,8\n")
    options = "--backbone", "hf:owner/model"
    training = "train", video, "--annotations", "moments.csv", "-o", "w.safetensors"
    assert invoke_mq(*training, *options, "--epochs", 1).returncode == 0
    recipe = describe("w.safetensors")["recipe"]
    assert (recipe["backbone"], recipe["commit"]) == ("hf:owner/model", OLD_COMMIT)
    query = "query", video, "--weights", "w.safetensors", "--dense"
    assert (expected := invoke_mq(*query).stdout)
    publish_model(NEW_COMMIT, seed=1)
    shutil.rmtree(tmp_path / "cache")
    assert invoke_mq(*query).stdout == invoke_mq(*query, *options).stdout == expected
    refused = invoke_mq(*query, "--backbone", f"hf:owner/model@{NEW_COMMIT}")
    assert refused.returncode == 2
    assert "takes hf:owner/model (aaaaaaa" in refused.stderr


def test_features_of_another_model_name_their_backbone(get_model, video, tmp_path):
    path = extract(video, tmp_path, get_model("clip"))
    [result] = Searcher(backbone=f"hf:{get_model('clip', 1)}").query(path, "a red wall")
    assert f"--backbone hf:{get_model('clip')}@" in str(result.error)


def test_directory_is_identified_by_content(model_copy, get_model, video, tmp_path):
    path = extract(video, tmp_path / "features", model_copy)
    pinned_name = f"hf:{model_copy}@{load_features(path).config.commit}"
    shutil.copy(get_model("clip", 1) / "model.safetensors", model_copy)
    with pytest.raises(UsageError, match="does not hold the model with the digest"):
        search(Searcher(backbone=pinned_name), path)
    assert search(Searcher(backbone=f"hf:{get_model('clip')}"), path)


@pytest.mark.parametrize("name", ["hf:", "hf:missing", "hf:../a/b", "hf:a/b/c"])
def test_invalid_name_is_usage_error(name):
    with pytest.raises(UsageError, match="expected hf:OWNER/NAME"):
        Searcher(backbone=name)


def test_uncached_model_is_reported_offline(publish_model, video, invoke_mq):
    process = invoke_mq("query", video, "-a", "a wall", "--backbone", "hf:owner/model")
    assert process.returncode == 1
    assert "cannot download owner/model" in process.stderr
    assert "offline mode is on" in process.stderr


def test_missing_extra_names_install_command(model_copy, monkeypatch):
    monkeypatch.setitem(sys.modules, "mqcli.backbones.hf.transformers_model", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[hub\]'"):
        load_backbone(model_copy)


@pytest.mark.parametrize(
    ("filename", "cause"),
    [("model.safetensors", "no model of transformers"), ("tokenizer.json", "cannot load")],
)
def test_missing_file_is_reported(filename, cause, model_copy):
    (model_copy / filename).unlink()
    with pytest.raises(UsageError, match=cause):
        load_backbone(model_copy)


def test_missing_tensor_is_not_left_random(model_copy):
    tensors = load_file(path := model_copy / "model.safetensors")
    del tensors["text_projection.weight"]
    save_file(tensors, path)
    with pytest.raises(UsageError, match=r"missing.*text_projection"):
        load_backbone(model_copy)


def test_pickle_loads_tensors_but_runs_no_code(model_copy, tmp_path):
    class MarkerWriter:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    torch.save(load_file(model_copy / "model.safetensors"), model_copy / "pytorch_model.bin")
    (model_copy / "model.safetensors").unlink()
    assert load_backbone(model_copy).feature_dim == 16
    torch.save(MarkerWriter(), model_copy / "pytorch_model.bin")
    with pytest.raises(UsageError, match="cannot load") as raised:
        load_backbone(model_copy)
    assert isinstance(raised.value.__cause__, pickle.UnpicklingError)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("is_text_tower", [False, True])
def test_custom_code_is_neither_run_nor_offered(
    is_text_tower, model_copy, get_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    (model_copy / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    update_json(model_copy / "config.json", model_type="custom", auto_map=auto_map)
    directory = model_copy
    if is_text_tower:
        directory = shutil.copytree(get_model("open_clip"), tmp_path / "open_clip")
        config = OPEN_CLIP_CONFIG | {"text_cfg": {"hf_model_name": str(model_copy)}}
        update_json(directory / "open_clip_config.json", model_cfg=config)
    with pytest.raises(UsageError, match=r"cannot load .* code"):
        load_backbone(directory)
    assert not (tmp_path / "marker").exists()


def test_hub_kernel_is_refused(model_copy, publish_model):
    update_json(model_copy / "config.json", attn_implementation="kernels-community/flash-attn2")
    with pytest.raises(UsageError, match=r"cannot load .*kernel"):
        load_backbone(model_copy)


def test_features_select_their_commit(publish_model, video, invoke_mq, tmp_path):
    publish_model(OLD_COMMIT, seed=0)
    path = extract(video, tmp_path / "features", "owner/model")
    expected = search(Searcher(backbone="hf:owner/model"), video)
    publish_model(NEW_COMMIT, seed=1)
    shutil.rmtree(tmp_path / "cache")
    searcher = Searcher()
    assert search(searcher, path.parent) == expected
    assert search(Searcher(backbone="hf:owner/model"), path) == expected
    assert search(searcher, video) == search(Searcher(), video) != expected

    (verdicts := tmp_path / "verdicts.csv").write_text(
        f"video,action,start,end,verdict\n{video},a red wall,0,4,accepted\n"
    )
    assert search(searcher, path, feedback=verdicts)[0][1:3] == (0, 4)
    process = invoke_mq("query", path, video, "-a", "a red wall", "--dense")
    assert process.returncode == 1
    assert {json.loads(line)["input"] for line in process.stdout.splitlines()} == {str(path)}
    assert "name its model with --backbone" in process.stderr
