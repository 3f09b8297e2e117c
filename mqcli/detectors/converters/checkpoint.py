"""Detection of a checkpoint's format."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mqcli.detectors.converters.actionformer import convert_actionformer
from mqcli.detectors.converters.state_dict import ConvertedCheckpoint, StateDict
from mqcli.detectors.converters.vsgn import convert_baseline, convert_remot
from mqcli.errors import FileError
from mqcli.runtime.torch_load import load_pickled_tensors


class CheckpointFormat(NamedTuple):
    """How to recognise and convert the checkpoints of one codebase."""

    signature_key: str  # a state dict key that no other format has
    convert: Callable[[StateDict], ConvertedCheckpoint]


# The keys are stored in weights files, as `imported_from`.
CHECKPOINT_FORMATS = {
    "the thesis's ReMoT": CheckpointFormat("trans.embC.0.weight", convert_remot),
    "Ego4D's baseline": CheckpointFormat("xGPN.conv0.0.weight", convert_baseline),
    "ActionFormer": CheckpointFormat("backbone.embd.0.conv.weight", convert_actionformer),
}


def read_checkpoint(path: Path) -> tuple[str, ConvertedCheckpoint]:
    """Return the format name and the converted content of the checkpoint at `path`.

    Raises:
        FileError: `path` is not a PyTorch file in one of `CHECKPOINT_FORMATS`.
    """
    content = load_pickled_tensors(path)
    try:
        # ActionFormer runs inference with the exponential moving average of its weights.
        state_dict = content.get("state_dict_ema") or content.get("state_dict", content)
        state_dict = {key.removeprefix("module."): tensor for key, tensor in state_dict.items()}
        [(name, convert)] = (
            (name, convert)
            for name, (signature_key, convert) in CHECKPOINT_FORMATS.items()
            if signature_key in state_dict
        )
    except (TypeError, AttributeError, ValueError, RuntimeError) as error:
        cause = f"unsupported checkpoint format; expected one of: {', '.join(CHECKPOINT_FORMATS)}"
        raise FileError(path, cause) from error
    try:
        return name, convert(state_dict)
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise FileError(path, f"invalid checkpoint of {name}: {error!r}") from error
