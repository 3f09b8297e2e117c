"""Failures of `connect_ray`, and what it lets Ray upload. No test here starts a cluster."""

import os
import socket
from unittest.mock import Mock, patch

import pytest

from mqcli.errors import MqError
from mqcli.runtime.ray_connection import connect_ray
from mqcli.runtime.ray_executor import RayExecutor


@pytest.fixture
def ray(monkeypatch):
    """Ray with a mock `init`. The variables that `connect_ray` sets are removed afterwards."""
    with patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):
        import ray

        monkeypatch.setattr(ray, "init", Mock(side_effect=ConnectionError("refused\ndetails")))
        monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
        yield ray


@pytest.mark.parametrize(
    "name", ["ray._private.node.Node.start_api_server", "ray._private.worker.listen_error_messages"]
)
def test_connect_ray_without_private_function_names_it_and_starts_nothing(ray, monkeypatch, name):
    monkeypatch.delattr(name)
    with pytest.raises(MqError, match=f"Ray {ray.__version__}, which has no {name}; .*pip install"):
        connect_ray("local")
    ray.init.assert_not_called()


def test_connect_ray_reports_first_line_of_init_error(ray):
    with pytest.raises(MqError, match=r"^--ray local: refused$"):
        connect_ray("local")


def test_connect_ray_to_closed_port_fails_before_init(ray):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(MqError, match=rf"^--ray {address}: cannot connect to a cluster .*\)$"):
            connect_ray(address)
    ray.init.assert_not_called()


@pytest.mark.parametrize("address", ["local", "auto", "ray://127.0.0.1:10001"])
def test_connect_ray_disables_hooks_that_upload_files(ray, monkeypatch, address):
    from ray.util.client import _apply_uv_hook_for_client

    def apply_hooks():
        return [
            ray._private.worker._maybe_modify_runtime_env({}, False),
            _apply_uv_hook_for_client({}),
        ]

    def init(*_, **__):
        assert apply_hooks() == [{}, {}]
        assert "RAY_RUNTIME_ENV" not in os.environ
        raise ConnectionError("refused")

    uv_environment = {"working_dir": ".", "py_executable": "uv run"}
    hook_module = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hook_module}._get_uv_run_cmdline", lambda: ["uv", "run", "mq"])
    monkeypatch.setattr(f"{hook_module}.hook", lambda _: uv_environment)
    monkeypatch.setenv("RAY_RUNTIME_ENV_HOOK", f"{hook_module}.hook")
    monkeypatch.setenv("RAY_RUNTIME_ENV", '{"working_dir": "."}')
    ray.init.side_effect = init
    with pytest.raises(MqError, match="refused"):
        connect_ray(address)
    assert apply_hooks() == [uv_environment] * 2  # the application's settings are restored
    assert {"RAY_RUNTIME_ENV", "RAY_RUNTIME_ENV_HOOK"} <= os.environ.keys()


def test_map_reconnects_through_connect_ray_after_shutdown(ray):
    executor = RayExecutor("local", "cpu", dict)
    executor._pool = (ray, Mock(), 1)  # of an earlier connection
    with pytest.raises(MqError, match=r"^--ray local: refused$"):
        next(executor.map(max, [1]))
