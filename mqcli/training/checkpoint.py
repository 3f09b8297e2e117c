"""The .resume file, from which an interrupted run continues to the same result."""

import json
import logging
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import torch

from mqcli.detectors.config import ModelSpec, RescoringWeights
from mqcli.detectors.model import Detector
from mqcli.errors import FileError
from mqcli.training.config import TrainingConfig
from mqcli.training.trainer import Trainer
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import hash_key
from mqcli.utils.serialization import Arrays, SafetensorsFormat

_FORMAT = SafetensorsFormat("checkpoint", version=1)
_STATE_KEY = "standing"  # of TrainingState, in the header
_HASH_LENGTH = 12  # hexadecimal digits, in the file name
_CACHE_KIND = "unfinished"
_LOG = logging.getLogger(__name__)


@dataclass
class TrainingState:
    """The progress of a run, and its best epoch so far."""

    completed_epochs: int = 0
    best_epoch: int = 0
    best_map: float | None = None  # None without validation
    best_weights: Arrays | None = None
    rescoring: RescoringWeights | None = None  # None until it is fitted


def copy_weights(detector: Detector) -> Arrays:
    """Return a copy of the state dict of `detector`, as NumPy arrays."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in detector.state_dict().items()}


def set_weights(detector: Detector, weights: Arrays) -> None:
    """Load `weights`, from `copy_weights`, into `detector`."""
    detector.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def get_checkpoint_path(
    output: Path, dataset_digest: str, spec: ModelSpec, config: TrainingConfig, seed: int
) -> Path:
    """Return a path beside `output` whose name has a hash of the other arguments.

    A run with other data or settings thus neither resumes nor overwrites this checkpoint. Only
    values are hashed, not the names of classes or fields.
    """
    key = json.dumps([dataset_digest, astuple(spec), astuple(config), seed], default=float)
    return output.with_name(f"{output.stem}.{hash_key(key)[:_HASH_LENGTH]}.resume")


def save_checkpoint(path: Path, trainer: Trainer, state: TrainingState) -> None:
    """Write `trainer` and `state` to `path`. Raises FileError if that fails."""
    optimizer_arrays, header = trainer.get_optimizer_state()
    has_average = trainer.averaged_detector is not trainer.detector
    groups = {
        "latest": copy_weights(trainer.detector),
        "averaged": copy_weights(trainer.averaged_detector) if has_average else {},
        "optimizer": optimizer_arrays,
        "best": state.best_weights or {},
    }
    arrays = {
        f"{prefix}/{name}": array
        for prefix, group in groups.items()
        for name, array in group.items()
    }
    state_values = [state.completed_epochs, state.best_epoch, state.best_map]
    _FORMAT.write(
        path, arrays, {**header, _STATE_KEY: state_values, "rescoring": list(state.rescoring or ())}
    )


def restore_checkpoint(path: Path, trainer: Trainer) -> TrainingState:
    """Load the checkpoint at `path` into `trainer`, and return its state.

    If `path` is missing, a copy from `archive_other_checkpoints` is used. Without an intact
    checkpoint, `trainer` is unchanged and the initial state is returned.
    """
    try:
        if path.exists():
            content = _FORMAT.read(path)
        elif archived := DiskCache().get(_CACHE_KIND, _get_cache_key(path), _FORMAT.read):
            content = archived
        else:
            return TrainingState()
    except FileError as error:
        _LOG.warning("restarting from epoch 1: %s", error)
        return TrainingState()
    arrays, header = content
    groups: defaultdict[str, Arrays] = defaultdict(dict)
    for key, array in arrays.items():
        prefix, name = key.split("/")
        groups[prefix][name] = array
    set_weights(trainer.detector, groups["latest"])
    set_weights(trainer.averaged_detector, groups["averaged"] or groups["latest"])
    trainer.set_optimizer_state(groups["optimizer"], header)
    completed_epochs, best_epoch, best_map = header[_STATE_KEY]
    _LOG.info("resuming after epoch %d", completed_epochs)
    rescoring = RescoringWeights(*values) if (values := header.get("rescoring")) else None
    return TrainingState(completed_epochs, best_epoch, best_map, groups.get("best"), rescoring)


def archive_other_checkpoints(path: Path) -> None:
    """Move the checkpoints of other settings for the output of `path` into the cache.

    Call this when the run of `path` is complete. Their commands still resume until the cache evicts
    them. A file that cannot be read, or that the cache does not keep, stays where it is.
    """
    cache = DiskCache()
    cache.delete(_CACHE_KIND, _get_cache_key(path))
    output_stem = path.name.rsplit(".", 2)[0]
    name_pattern = re.compile(rf"{re.escape(output_stem)}\.[0-9a-f]{{{_HASH_LENGTH}}}\.resume")
    for other_path in list(path.parent.glob("*.resume")):
        if other_path != path and name_pattern.fullmatch(other_path.name):
            with suppress(FileError, OSError):
                _move_to_cache(other_path, cache)


def _move_to_cache(path: Path, cache: DiskCache) -> None:
    key, (arrays, header) = _get_cache_key(path), _FORMAT.read(path)
    cache.put(_CACHE_KIND, key, lambda entry: _FORMAT.write(entry, arrays, header))
    if cache.get(_CACHE_KIND, key, _FORMAT.read):
        path.unlink()
        _LOG.info("moved %s, of other settings, to the cache; its command still resumes", path)


def _get_cache_key(path: Path) -> object:
    return _FORMAT.kind, str(path.resolve())
