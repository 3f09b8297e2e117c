"""Downloads into an empty model cache, from a mock hub on loopback."""

import hashlib
import http.server
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
import trustme

pytestmark = pytest.mark.real_backbone  # the subprocesses need no backbone

COMMIT = "a" * 40
CONTENT = b"model weights"
# Without `sleep`, the client's retries take no time.
DOWNLOAD_SCRIPT = f"""
import sys, time
from mqcli.backbones import hub
time.sleep = lambda seconds: None
hub.MAX_TIMEOUT_SECONDS = 1
try:
    print(hub.fetch_model_file("owner/model", "{COMMIT}", "model.bin").read_text())
except hub.DownloadError as error:
    sys.exit(str(error))
"""


class HubHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(self.server.status)
        if self.server.is_hub:
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(CONTENT).hexdigest())
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_hub():
    with ExitStack() as stack:

        def start(status=200, is_hub=True, tls=None):
            server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), HubHandler))
            server.status, server.is_hub = status, is_hub
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            return f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def run_download(tmp_path):
    def run(endpoint, **variables):
        environment = {name: value for name, value in os.environ.items() if "HF_" not in name}
        environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hub"), **variables}
        command = [sys.executable, "-c", DOWNLOAD_SCRIPT]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("seconds", ["1500000000", "-1"])
def test_download_succeeds_with_out_of_range_timeouts(start_hub, run_download, seconds):
    process = run_download(
        start_hub(), HF_HUB_ETAG_TIMEOUT=seconds, HF_HUB_DOWNLOAD_TIMEOUT=seconds
    )
    assert (process.returncode, process.stdout) == (0, "model weights\n")


@pytest.mark.parametrize(
    ("hub_options", "variables", "expected"),
    [
        ({"status": 403}, {}, "HTTP 403 Forbidden"),
        ({"status": 404}, {}, "HTTP 404 Not Found"),
        ({"status": 503}, {}, "HTTP 503 Service Unavailable"),
        ({"is_hub": False}, {}, "not from a Hugging Face hub"),
        ({}, {"HF_HUB_OFFLINE": "1"}, "offline mode is on; unset HF_HUB_OFFLINE"),
        ({}, {"HF_HUB_CACHE": f"{__file__}/hub"}, "Not a directory"),
    ],
)
def test_download_error_names_cause_and_endpoint(
    start_hub, run_download, hub_options, variables, expected
):
    endpoint = start_hub(**hub_options)
    message = run_download(endpoint, **variables).stderr.splitlines()[-1]
    assert f"from {endpoint.removeprefix('http://')} (HF_ENDPOINT): " in message
    assert expected in message


def test_download_error_names_refused_connection_without_credentials(run_download):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        process = run_download(f"http://user:secret@127.0.0.1:{unused_socket.getsockname()[1]}")
    message = process.stderr.splitlines()[-1]
    assert message.endswith("Connection refused")
    assert "secret" not in message


def test_download_error_names_untrusted_certificate(start_hub, run_download, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    endpoint = start_hub(tls=context)
    assert "certificate is not trusted" in run_download(endpoint).stderr.splitlines()[-1]
    authority.cert_pem.write_to_path(bundle := str(tmp_path / "ca.pem"))
    assert run_download(endpoint, SSL_CERT_FILE=bundle).stdout == "model weights\n"


def test_download_keeps_partial_files_of_other_programs(start_hub, run_download, tmp_path):
    partial_path = tmp_path / "hub/hub/models--owner--model/blobs/other.incomplete"
    partial_path.parent.mkdir(parents=True)
    partial_path.write_bytes(b"partial")
    os.utime(partial_path, (0, 0))
    assert run_download(start_hub()).stdout == "model weights\n"
    assert partial_path.with_name(hashlib.sha256(CONTENT).hexdigest()).exists()
    assert partial_path.read_bytes() == b"partial"
