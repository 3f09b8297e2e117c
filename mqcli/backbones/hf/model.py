"""The interface that hides which library has loaded a model, and loading without remote code."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, Protocol
from unittest.mock import patch

import torch
from torch import Tensor

from mqcli.backbones.hf.files import ModelReference
from mqcli.backbones.hub import disable_hub_telemetry
from mqcli.errors import MqError, UsageError, require_extra
from mqcli.runtime.memory import wrap_oom_errors

_OPTION, _INSTALL_TARGET = "--backbone hf:", "'.[hub]'"
_LIBRARY_LOGGERS = ("transformers", "open_clip", "timm")


class DualEncoder(Protocol):
    """A network that embeds clips and texts in one space."""

    network: torch.nn.Module
    side_px: int
    clip_frames: int  # 1 for an image model

    def embed_clips(self, pixels: Tensor) -> Tensor:
        """uint8 (clips, clip_frames, RGB, height, width) -> (clips, feature_dim)."""

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Return the embeddings of `texts`: (texts, feature_dim)."""


def load_model(reference: ModelReference, device: torch.device) -> DualEncoder:
    """Return the model of `reference` on `device`, in float32.

    Raises:
        UsageError: The extra `hub` is not installed, or the model is unsupported or corrupt.
        DownloadError: A file is not cached and the download failed.
    """
    disable_hub_telemetry()
    with require_extra(_OPTION, _INSTALL_TARGET):  # before a large download
        from mqcli.backbones.hf.transformers_model import TransformersModel
    directory, library = reference.fetch_files()
    model: DualEncoder
    with wrap_model_errors(reference), _forbid_remote_code(), _silence_libraries():
        if library == "transformers":
            model = TransformersModel(directory)
        else:
            with require_extra(_OPTION, _INSTALL_TARGET):
                from mqcli.backbones.hf.open_clip_model import OpenClipModel
            model = OpenClipModel(directory)
        model.network.eval().to(device)
    return model


@contextmanager
def wrap_model_errors(reference: ModelReference) -> Iterator[None]:
    """Convert any error of a library to a one-line UsageError that names `reference`."""
    try:
        with wrap_oom_errors():
            yield
    except MqError:
        raise
    except Exception as error:  # the libraries have no error type of their own
        cause = str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise UsageError(f"cannot load {reference.name}: {cause}") from error


@contextmanager
def _forbid_remote_code() -> Iterator[None]:
    """Close the two routes to remote code that `trust_remote_code=False` leaves open.

    A config can name an attention kernel on the hub. open_clip loads a text tower's config without
    that argument, so transformers would offer to run its code, unless the prompt's timeout is 0.
    """

    def refuse_kernel(name: str, **_: object) -> NoReturn:
        raise PermissionError(f"it needs the kernel {name}, and mq runs no downloaded code")

    with (
        patch("transformers.integrations.hub_kernels.get_kernel_hub", refuse_kernel, create=True),
        patch("transformers.dynamic_module_utils.TIME_OUT_REMOTE_CODE", 0),
    ):
        yield


@contextmanager
def _silence_libraries() -> Iterator[None]:
    from transformers.utils.logging import set_tqdm_hook

    original_hook = set_tqdm_hook(
        lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True})
    )
    loggers = {logger: logger.level for logger in map(logging.getLogger, _LIBRARY_LOGGERS)}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        set_tqdm_hook(original_hook)
        for logger, level in loggers.items():
            logger.setLevel(level)
