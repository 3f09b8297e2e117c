"""SlowFast with random weights: its download, checkpoint format and preprocessing."""

import functools
import http.server
import threading
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from mqcli.backbones import slowfast
from mqcli.errors import DownloadError, FileError
from mqcli.extractor import Extractor
from mqcli.features.native_format import load_features
from mqcli.runtime.devices import HAS_BFLOAT16
from mqcli.runtime.torch_load import load_pickled_tensors
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, write_video


@pytest.fixture
def redirect_download(slowfast_checkpoint, tmp_path, monkeypatch):
    """Returns a function that points the checkpoint's URL at a file name on a loopback server."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    directory = slowfast_checkpoint.parent
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:

        def redirect(filename):
            url = f"http://127.0.0.1:{server.server_port}/{filename}"
            monkeypatch.setitem(
                slowfast.pytorchvideo_slowfast.checkpoint_paths, "slowfast_r101", url
            )

        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield redirect
        server.shutdown()


def decode_frames(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def compute_reference_features(network, frames):
    """Ego4D's preprocessing of 10 `frames` of 640 x 272 at 10 per second, and the plain network."""
    pixels = torch.tensor(frames[(np.arange(32) // 3).clip(max=9)]).permute(3, 0, 1, 2) / 255
    resized = torch.nn.functional.interpolate((pixels - 0.45) / 0.225, (256, 602), mode="bilinear")
    fast = resized[None, ..., 173:429]
    x = [fast[:, :, torch.linspace(0, 31, 8).long()], fast]
    for block in network.blocks[:6]:
        x = block(x)
    return x.mean((2, 3, 4)).numpy()


def test_extract_with_downloaded_checkpoint_matches_reference(
    slowfast_network, slowfast_checkpoint, redirect_download, tmp_path
):
    video = write_video(tmp_path / "v.mp4", decode_frames(CLIPS_DIRECTORY / "bikes.mp4")[:100:10])
    redirect_download(slowfast_checkpoint.name)
    [extraction] = Extractor("slowfast", device="cpu").extract(video, tmp_path)

    actual = load_features(extraction.output).embeddings
    expected = compute_reference_features(slowfast_network, decode_frames(video))
    assert actual.shape == (1, 2304)
    tolerance = 1e-2 if HAS_BFLOAT16 else 1e-3
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_download_error_names_url_and_option(redirect_download, tmp_path):
    redirect_download("missing.pyth")
    with pytest.raises(DownloadError, match=r"get it from http.*missing\.pyth.*--backbone-weights"):
        list(Extractor("slowfast").extract(CLIPS_DIRECTORY / "bikes.mp4", tmp_path))


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.99])
def test_truncated_cached_checkpoint_is_downloaded_again_once(
    slowfast_checkpoint, redirect_download, is_zip, kept_fraction
):
    served_path = slowfast_checkpoint.with_name("small.pyth")
    torch.save({"weight": torch.ones(9000)}, served_path, _use_new_zipfile_serialization=is_zip)
    content = served_path.read_bytes()
    redirect_download(served_path.name)
    cached_path = Path(torch.hub.get_dir(), "checkpoints", served_path.name)
    cached_path.parent.mkdir(parents=True)
    cached_path.write_bytes(content[: int(kept_fraction * len(content))])
    assert slowfast.download_checkpoint().read_bytes() == content
    served_path.unlink()
    assert slowfast.download_checkpoint() == cached_path


@pytest.mark.parametrize("has_content_length", [True, False])
def test_truncated_response_is_not_cached(
    slowfast_checkpoint, redirect_download, monkeypatch, tmp_path, has_content_length
):
    def send_truncated_response(handler):
        handler.send_response(200)
        if has_content_length:
            handler.send_header("Content-Length", slowfast_checkpoint.stat().st_size)
        handler.end_headers()
        with slowfast_checkpoint.open("rb") as file:
            handler.wfile.write(file.read(1000))

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", send_truncated_response)
    redirect_download(slowfast_checkpoint.name)
    with pytest.raises(
        DownloadError, match=r"cannot download SlowFast .*(IncompleteRead|truncated)"
    ):
        slowfast.download_checkpoint()
    assert not list((tmp_path / "torch/hub/checkpoints").iterdir())


def test_truncated_local_checkpoint_is_reported_as_truncated(tmp_path):
    torch.save({"weight": torch.ones(9000)}, path := tmp_path / "local.pyth")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(FileError, match=r"local\.pyth: the file is truncated"):
        load_pickled_tensors(path)


def test_extract_rejects_checkpoint_with_missing_tensors(slowfast_network, tmp_path):
    state = dict(list(slowfast_network.state_dict().items())[:5])
    torch.save({"model_state": state}, checkpoint := tmp_path / "partial.pyth")
    extractor = Extractor("slowfast", backbone_weights=checkpoint)
    [extraction] = extractor.extract(CLIPS_DIRECTORY / "bikes.mp4", tmp_path)
    assert "partial.pyth: not a checkpoint of SlowFast R101" in str(extraction.error)
