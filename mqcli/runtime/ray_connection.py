"""Starting or joining a Ray cluster. All uses of Ray's private API are here."""

import logging
import os
import secrets
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mqcli.errors import MqError, UsageError, require_extra

_CONNECT_TIMEOUT_SECONDS = 10
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_TESTED_RAY_VERSION = "2.61"
# Ray has no option that turns these off.
_DISABLED_RAY_FUNCTIONS = (
    # That server queries cloud metadata addresses, even without a dashboard or usage statistics.
    "ray._private.node.Node.start_api_server",
    # It prints worker failures on standard output, among the results.
    "ray._private.worker.listen_error_messages",
)
# Under `uv run`, Ray makes the working directory its runtime environment, and uploads it. It copies
# the variable of this name on import, which may precede mq's.
_UV_HOOK_FLAG = "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"
# These supply a runtime environment too, whose `working_dir` and `py_modules` Ray would upload.
_RUNTIME_ENV_VARIABLES = ("RAY_RUNTIME_ENV", "RAY_RUNTIME_ENV_HOOK")

_connected_address: str | None = None  # of mq's last `ray.init`; a process has one connection


def connect_ray(address: str) -> Any:
    """Connect to the cluster at `address`, or start one if it is "local". Return the `ray` module.

    No file is uploaded. If the application has called `ray.init`, its connection is used instead.

    Raises:
        UsageError: Ray is not installed, or mq has connected this process to another address.
        MqError: The connection fails, or this version of Ray lacks a function that mq disables.
    """
    global _connected_address
    if is_local := address.lower() == "local":
        _configure_local_cluster()
    with require_extra("--ray", "ray"):
        import ray
    if ray.is_initialized():
        if _connected_address not in (None, address):
            raise UsageError(
                f"--ray {address}: this process uses Ray at {_connected_address}; "
                "call ray.shutdown first"
            )
        return ray
    if not is_local:
        _check_connection(address, ray)
    try:
        with _disable_ray_features(ray.__version__), warnings.catch_warnings(action="ignore"):
            ray.init(
                "local" if is_local else address,
                include_dashboard=False,
                logging_level=logging.CRITICAL,
                log_to_driver=False,
            )
    except (AttributeError, OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise MqError(f"--ray {address}: {cause}") from error
    _connected_address = address
    return ray


def _configure_local_cluster() -> None:
    """Listen on loopback only, require a token, and run workers at normal priority.

    Ray reads these variables on import, and its subprocesses inherit them.
    """
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
    os.environ.setdefault("RAY_worker_niceness", "0")


@contextmanager
def _disable_ray_features(ray_version: str) -> Iterator[None]:
    from unittest.mock import DEFAULT, patch

    with ExitStack() as patches:
        for name in os.environ.keys() & _RUNTIME_ENV_VARIABLES:
            patches.callback(os.environ.update, {name: os.environ.pop(name)})
        replacements = dict.fromkeys(_DISABLED_RAY_FUNCTIONS, DEFAULT) | {_UV_HOOK_FLAG: False}
        for name, replacement in replacements.items():
            try:
                patches.enter_context(patch(name, replacement))
            except (AttributeError, ImportError) as error:
                raise MqError(
                    f"--ray does not work with Ray {ray_version}, which has no {name}; "
                    f"run: pip install 'ray=={_TESTED_RAY_VERSION}.*'"
                ) from error
        yield


def _check_connection(address: str, ray: Any) -> None:
    """Raise MqError if nothing listens at `address`, which Ray would retry for many minutes."""
    host, _, port = address.rpartition(":")
    if not port.isdigit() or "/" in host:
        return  # "auto", a URL, or an address that Ray rejects itself
    # Ray replaces a loopback host with this node's IP address.
    host = ray.util.get_node_ip_address() if host in _LOOPBACK_HOSTS else host.strip("[]")
    try:
        socket.create_connection((host, int(port)), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise MqError(f"--ray {address}: cannot connect to a cluster ({error})") from error
