"""Weights files: safetensors with their `ModelSpec` in the header."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mqcli.detectors.config import WEIGHTS_FORMAT, ModelSpec, read_spec, serialize_spec
from mqcli.detectors.model import Detector
from mqcli.errors import FileError
from mqcli.runtime.memory import wrap_oom_errors
from mqcli.utils.serialization import Header
from mqcli.utils.text import escape_control_characters

# Module path -> its name in weights files, where they differ. An entry matches whole components
# anywhere in a tensor name, and is applied in reverse on load, so both columns must be unambiguous.
_STORED_MODULE_NAMES = {
    "mlp.fc1": "mlp.widen",
    "mlp.fc2": "mlp.narrow",
    "pyramid.top_attention": "pyramid.top",
    "encoder_cross_attention": "encoder_asks",
    "decoder_cross_attention": "decoder_asks",
    "fuse": "blend",
    "qkv_convs": "mixers",
    "attention_layer_scale": "attention_gate",
    "mlp_layer_scale": "mlp_gate",
    "self_attention": "among_queries",
    "cross_attention": "over_steps",
    "head.zero_shot_classifier": "head.names",
    "head.segment_sampler.input_conv": "head.reader.narrow",
    "head.segment_sampler.content_mlp": "head.reader.read",
    "head.segment_sampler.position_projection": "head.reader.place",
    "head.completeness.conv1": "head.completeness.widen",
    "head.completeness.conv2": "head.completeness.narrow",
}
# Format version 1 has only the anchor head, and stores its modules without the "head." prefix.
_VERSION_1_HEAD_MODULES = re.compile(r"^(classify|locate|adjust|curves|names)\.")
_BUFFER_PREFIXES = ("input_", "head.zero_shot_classifier.", "head.probe.", "sequence.", "text.")


class _SkipInitialization(TorchFunctionMode):
    """Disables `torch.nn.init`. On the meta device it imports SymPy, which takes 0.3 s."""

    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == torch.nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def save_detector(detector: Detector, path: Path, origin: Header | None = None) -> None:
    """Write `detector` to `path`. `origin` records how it was made, and `mq info` shows it."""
    arrays = {
        _to_stored_name(name): tensor.cpu().numpy()
        for name, tensor in detector.state_dict().items()
    }
    header = {"spec": serialize_spec(detector.spec), "origin": origin or {}}
    WEIGHTS_FORMAT.write(path, arrays, header)


def load_detector(path: Path) -> Detector:
    """Return the detector at `path`, of any format version, on the CPU and in evaluation mode.

    Raises:
        FileError: `path` is not a valid weights file.
    """
    arrays, header = WEIGHTS_FORMAT.read(path)
    state_dict = {
        _from_stored_name(name, header["version"]): torch.from_numpy(array)
        for name, array in arrays.items()
    }
    return build_detector(read_spec(path), state_dict, path)


@wrap_oom_errors()
def load_inference_detector(path: Path, device: torch.device) -> Detector:
    """As `load_detector`, but on `device` and prepared for inference."""
    with WEIGHTS_FORMAT.open(path) as (header, _):
        is_imported = "imported_from" in header.get("origin", {})
    detector = load_detector(path).move_to_device(device, is_imported=is_imported)
    return detector.prepare_for_inference()


def count_parameters(path: Path) -> int:
    """Return the number of trainable values in the weights file at `path`, from its header."""
    with WEIGHTS_FORMAT.open(path) as (header, file):
        return sum(
            math.prod(file.get_slice(name).get_shape())
            for name in file.keys()  # noqa: SIM118
            if not _from_stored_name(name, header["version"]).startswith(_BUFFER_PREFIXES)
        )


def build_detector(spec: ModelSpec, state_dict: dict[str, Tensor], path: Path) -> Detector:
    """Return the detector of `spec` with `state_dict`, in evaluation mode.

    Raises:
        FileError: for the source file `path`, if `spec` is inconsistent, or `state_dict` does not
            match it or is not finite.
    """
    try:
        with torch.device("meta"), _SkipInitialization():  # so that no random weight can remain
            detector = Detector(spec)
        float_state = {name: tensor.float() for name, tensor in state_dict.items()}
        detector.load_state_dict(float_state, assign=True)
    except ValueError as error:
        raise FileError(path, str(error)) from error
    except (TypeError, RuntimeError) as error:
        # torch lists every mismatch; keep the start of the list, on one printable line.
        detail = escape_control_characters(textwrap.shorten(str(error), width=200))
        raise FileError(path, f"its tensors do not match its model spec: {detail}") from error
    for name, tensor in detector.state_dict().items():
        if not tensor.sum().isfinite():
            raise FileError(path, f"tensor {_to_stored_name(name)} contains NaN or infinity")
    return detector.eval()


def _to_stored_name(name: str) -> str:
    return _replace_components(name, _STORED_MODULE_NAMES.items())


def _from_stored_name(name: str, version: int) -> str:
    if version == 1:
        name = _VERSION_1_HEAD_MODULES.sub(r"head.\g<0>", name)
    inverse = ((stored, module) for module, stored in _STORED_MODULE_NAMES.items())
    return _replace_components(name, inverse)


def _replace_components(name: str, replacements: Iterable[tuple[str, str]]) -> str:
    name = f".{name}"
    for source, target in replacements:
        name = name.replace(f".{source}.", f".{target}.")
    return name[1:]
