"""Loading of files written by `torch.save`, without running code from them."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from io import BufferedReader
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mqcli.errors import FileError
from mqcli.utils.filesystem import require_array_size_limit, require_regular_file

_ZIP_SIGNATURE = b"PK\x03\x04"
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def load_pickled_tensors(path: Path) -> Any:
    """Return the tensors, and plain containers of them, that `torch.save` wrote to `path`.

    Raises:
        FileError: The file is unreadable, too large or corrupt, or it holds other objects.
    """
    size_bytes = require_regular_file(path).st_size
    try:
        require_array_size_limit(path)
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                if file.peek().startswith(_ZIP_SIGNATURE):
                    raise FileError(path, "the file is truncated: its zip directory is missing")
                return _load_legacy_format(file, size_bytes)
        with warnings.catch_warnings(action="ignore"):
            # Memory-mapped, so that reading a slice of a tensor costs only that slice.
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except FileError:
        raise
    except OSError as error:
        raise FileError(path, error) from error
    except pickle.UnpicklingError as error:
        # torch's own message is omitted, because it explains how to load the file unsafely.
        cause = "not a PyTorch file of plain tensors; mq never runs code from a file"
        raise FileError(path, cause) from error
    except Exception as error:  # a corrupt pickle can raise any exception
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise FileError(path, f"not a PyTorch file, or a corrupt one: {cause:.200}") from error


def _load_legacy_format(file: BufferedReader, size_bytes: int) -> Any:
    """Load the format of torch before 1.6, which torch itself loads only by running its code.

    It is five pickles (magic number, protocol version, system information, content, storage keys),
    followed by the 8-byte length and the data of each storage.
    """
    storages: dict[str, Tensor] = {}
    remaining_bytes = size_bytes

    def rebuild_tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
        return storage.as_strided(shape, strides, offset)

    class TensorUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            match module, name:
                case "collections", "OrderedDict":
                    return OrderedDict
                case "torch._utils", "_rebuild_tensor_v2":
                    return rebuild_tensor
                case "torch._utils", "_rebuild_parameter":
                    return lambda tensor, *_: tensor
                case "torch", _ if name in _STORAGE_DTYPES:
                    return name
            raise pickle.UnpicklingError(f"{module}.{name}")

        def persistent_load(self, pid: Any) -> Tensor:
            nonlocal remaining_bytes
            _, storage_type, key, _, element_count, *_ = pid
            if key not in storages:
                dtype = _STORAGE_DTYPES[storage_type]
                remaining_bytes -= element_count * dtype.itemsize
                if remaining_bytes < 0:
                    raise EOFError(f"its storages exceed the file size of {size_bytes} bytes")
                storages[key] = torch.zeros(element_count, dtype=dtype)
            return storages[key]

    *_, content, keys = [TensorUnpickler(file).load() for _ in range(5)]
    for key in keys:
        storage = storages.pop(key)
        file.read(8)  # the length, which the pickle also holds
        if file.readinto(storage.view(torch.uint8).numpy().data) < storage.nbytes:
            raise EOFError(f"storage {key} is truncated")
    if storages:
        raise EOFError(f"{len(storages)} storages have no data")
    return content
