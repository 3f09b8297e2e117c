"""The result type of a converter, and operations on the keys of a state dict."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from mqcli.detectors.config import ModelSpec

StateDict = dict[str, Tensor]
RenameRules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]  # arguments of `re.sub`


class ConvertedCheckpoint(NamedTuple):
    """A checkpoint in the terms of `Detector`."""

    spec: ModelSpec  # with one empty name for each class
    state_dict: StateDict  # keyed by module path, not by the names in weights files
    assumed_settings: dict[str, Any]  # `ModelSpec` fields that tensor shapes do not determine


def rename_keys(state_dict: StateDict, rules: RenameRules) -> StateDict:
    """Return `state_dict` with all `rules` applied to each key, in order."""

    def rename_key(key: str) -> str:
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        return key

    return {rename_key(key): tensor for key, tensor in state_dict.items()}


def count_keys(state_dict: StateDict, pattern: str) -> int:
    """Return the number of keys that fully match the regular expression `pattern`."""
    return sum(bool(re.fullmatch(pattern, key)) for key in state_dict)
