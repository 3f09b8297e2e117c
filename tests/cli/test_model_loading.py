"""What a process with the real SigLIP2 imports, downloads and writes."""

import http.server
import json
import os
import threading

import pytest
from huggingface_hub import constants

from tests.cli.constants import ACTION, QUERY_ARGUMENTS, ROOT, VIDEO
from tests.helpers.video_fixtures import CLIPS_DIRECTORY

pytestmark = pytest.mark.usefixtures("warm_cache")


@pytest.fixture
def environment():
    """Variables for a subprocess with the real backbone, which also reads the warm cache."""
    return os.environ | {"PYTHONPATH": str(ROOT)}


@pytest.fixture
def failing_hub():
    """A local server that answers HTTP 403: its URL, and the list of requested paths."""
    requested_paths = []

    class ForbiddenHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_error(403)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requested_paths
        server.shutdown()


@pytest.fixture
def list_imports(run_mq, environment):
    def run_with_import_profile(*arguments):
        process = run_mq(*arguments, env=environment | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert process.returncode == 0
        return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}

    return run_with_import_profile


def test_help_imports_no_numerical_library(list_imports):
    assert not list_imports("--help") & {"numpy", "torch"}


def test_cached_query_imports_no_torch(list_imports):
    assert "torch" not in list_imports(*QUERY_ARGUMENTS)


def test_new_text_needs_no_torch_network_or_telemetry(
    run_mq, list_imports, environment, failing_hub, tmp_path
):
    # The first query downloads the model if this machine lacks it.
    modules = list_imports("query", VIDEO, "-a", "a meadow")
    assert modules & {"onnxruntime", "av", "torch", "transformers"} == {"onnxruntime"}

    # By default, ONNX Runtime writes a telemetry identifier to the home directory.
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI"):
        environment.pop(name, None)
    (home := tmp_path / "home").mkdir()
    endpoint, requested_paths = failing_hub
    environment |= {
        "HOME": str(home),
        "HF_HUB_CACHE": constants.HF_HUB_CACHE,
        "HF_ENDPOINT": endpoint,
    }
    assert run_mq("query", VIDEO, "-a", "a forest", env=environment).returncode == 0
    assert not requested_paths
    assert not list(home.iterdir())


def test_failed_download_prints_one_error_line(run_mq, environment, failing_hub, tmp_path):
    environment |= {"HF_ENDPOINT": failing_hub[0], "HF_HUB_CACHE": str(tmp_path / "empty-hub")}
    uncached_videos = CLIPS_DIRECTORY / "bigbuckbunny.mp4", CLIPS_DIRECTORY / "bikes.mp4"
    process = run_mq("query", *uncached_videos, VIDEO, "-a", ACTION, env=environment)
    [line] = process.stderr.splitlines()
    assert line.startswith("mq: cannot download google/siglip2")
    assert (process.returncode, json.loads(process.stdout)["input"]) == (1, str(VIDEO))
