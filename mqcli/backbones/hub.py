"""Pretrained files from the Hugging Face hub."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

from mqcli.errors import DownloadError

MAX_TIMEOUT_SECONDS = 300  # for one connect or read, not for the whole download
_TIMEOUT_CONSTANTS = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")


def fetch_model_file(repository: str, commit: str, filename: str) -> Path:
    """Return the local path of `filename` of `repository` at `commit`, downloading it once.

    Raises:
        DownloadError: The file is not cached and the download failed.
    """
    directory = get_repository_directory(repository)
    if (cached_path := directory / "snapshots" / commit / filename).is_file():
        return cached_path
    from huggingface_hub import hf_hub_download

    with wrap_download_errors(repository):
        return Path(hf_hub_download(repository, filename, revision=commit))


def get_repository_directory(repository: str) -> Path:
    """Return the directory of `repository` in the hub client's cache. It may not exist."""
    # This is the cache's documented layout. `try_to_load_from_cache` finds the same path, but it
    # imports the HTTP client, which makes a query with a new text 10 to 20% slower.
    return Path(_import_constants().HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")


@contextmanager
def wrap_download_errors(repository: str) -> Iterator[None]:
    """Limit the hub client's timeouts, and convert its errors to a DownloadError."""
    constants = _import_constants()
    try:
        with limit_hub_timeouts():
            yield
    except Exception as error:  # the client does not wrap the errors of its HTTP library
        host = urlsplit(constants.ENDPOINT).netloc.rpartition("@")[2] or constants.ENDPOINT
        source = f"{host} (HF_ENDPOINT)" if os.environ.get("HF_ENDPOINT") else host
        cause = _describe_failure(error)
        raise DownloadError(f"cannot download {repository} from {source}: {cause}") from error


@contextmanager
def limit_hub_timeouts() -> Iterator[None]:
    """Clamp the hub client's timeouts to 1 to MAX_TIMEOUT_SECONDS within the context.

    The client prefers its environment variables to its arguments, and passes them to the socket
    unchecked, where a value of more than 24 days overflows.
    """
    from huggingface_hub import constants

    original = {name: getattr(constants, name) for name in _TIMEOUT_CONSTANTS}
    for name, seconds in original.items():
        setattr(constants, name, min(max(seconds, 1), MAX_TIMEOUT_SECONDS))
    try:
        yield
    finally:
        vars(constants).update(original)


def make_corrupt_download_error(path: Path) -> DownloadError:
    """Return the error for the cached file at `path`. It names the blob, not its symlink."""
    cause = "the downloaded model is corrupt or unreadable; delete this file to download it again"
    return DownloadError(f"{path.resolve()}: {cause}")


def disable_hub_telemetry() -> None:
    """Turn off the hub client's telemetry. It has no effect once the client is imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _import_constants() -> ModuleType:
    disable_hub_telemetry()
    from huggingface_hub import constants

    return constants


def _describe_failure(error: BaseException) -> str:
    """Describe the root cause: the client reports most failures as a missing cache entry."""
    from huggingface_hub import errors

    match error:
        case errors.OfflineModeIsEnabled():
            return "offline mode is on; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE for one run"
        case errors.HfHubHTTPError(response=response):
            return f"the server returned HTTP {response.status_code} {response.reason_phrase}"
        case errors.FileMetadataError():
            return "the response is not from a Hugging Face hub; check the endpoint and any proxy"
        case ssl.SSLCertVerificationError():
            advice = "set SSL_CERT_FILE to your network's CA bundle"
            return f"its TLS certificate is not trusted ({error.verify_message}); {advice}"
        case OSError(strerror=str(reason), filename=filename):
            return f"{filename}: {reason}" if filename else f"{reason}"
    if inner_error := error.__cause__ or error.__context__:
        return _describe_failure(inner_error)
    return str(error).strip().partition("\n")[0] or type(error).__name__
