"""Other tools' feature files: a matrix without metadata, in one of several containers."""

import zipfile
import zlib
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from mqcli.errors import FileError
from mqcli.utils.arrays import FloatArray
from mqcli.utils.filesystem import require_array_size_limit, require_regular_file
from mqcli.utils.limits import MAX_ARRAY_BYTES

HDF5_SUFFIXES = {".h5", ".hdf5"}
_PREFERRED_KEYS = ("feats", "features", "feature", "rows", "embeddings")
_CROP_COUNTS = (5, 10)  # the centre and the corners of a frame, and their mirror images
_READ_ERRORS = (
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    SafetensorError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_array(path: Path, dataset: str | None = None) -> FloatArray:
    """Return the feature matrix at `path` in its stored orientation, memory-mapped if possible.

    It has a third axis if `get_crop_axis` finds one.
    `dataset` selects one dataset of an HDF5 file (default: the first).

    Raises:
        FileError: The file is unreadable or too large, or has no unambiguous float matrix.
    """
    suffix = path.suffix.lower()
    with _wrap_read_errors(path):
        if suffix in HDF5_SUFFIXES:  # may contain many videos, so the limit applies to each
            content = _read_hdf5(path, dataset)
        else:
            require_array_size_limit(path)
            content = _READERS[suffix](path)
        array = _select_matrix(path, content) if isinstance(content, Mapping) else content
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        raise FileError(path, "holds no array of floating-point numbers")
    if not _is_matrix(array):
        raise FileError(path, f"its shape is {array.shape}; expected (steps, feature dimension)")
    require_array_size_limit(path, array.nbytes)  # with a stride of 0, it can exceed the file size
    return array.reshape(_squeeze_shape(array.shape))


def get_crop_axis(array: FloatArray) -> int | None:
    """Return the crop axis of (steps, crops, feature_dim) or (crops, steps, feature_dim)."""
    shape = _squeeze_shape(array.shape)
    return next((axis for axis in (1, 0) if len(shape) == 3 and shape[axis] in _CROP_COUNTS), None)


def list_hdf5_datasets(path: Path) -> list[str]:
    """Return the names of the datasets with two or more axes. One file often has many videos.

    Raises:
        FileError: The file is unreadable, or has no such dataset.
    """
    import h5py

    names = []

    def collect_name(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim > 1:
            names.append(name)

    with _wrap_read_errors(path), h5py.File(path) as file:
        file.visititems(collect_name)  # does not follow links to other files
    if not names:
        raise FileError(path, "holds no array of shape (steps, feature dimension)")
    return names


@contextmanager
def _wrap_read_errors(path: Path) -> Generator[None]:
    require_regular_file(path)
    try:
        yield
    except MemoryError as error:
        raise FileError(path, "not enough memory for the size that it declares") from error
    except _READ_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # a failed system call, not corruption
            raise FileError(path, error) from error
        raise FileError(path, f"not a {path.suffix} file of numeric arrays, or corrupt") from error


def _read_numpy(path: Path) -> Any:
    return np.load(path, mmap_mode="c", allow_pickle=False)


def _read_torch(path: Path) -> Any:
    from mqcli.runtime.torch_load import load_pickled_tensors

    return _convert_tensors(load_pickled_tensors(path))


def _read_safetensors(path: Path) -> Any:
    from safetensors.torch import load_file  # NumPy has no bfloat16

    return _convert_tensors(load_file(path))


def _read_hdf5(path: Path, dataset_name: str | None) -> Any:
    import h5py

    with h5py.File(path) as file:
        dataset = file[dataset_name or list_hdf5_datasets(path)[0]]
        if dataset.external or dataset.is_virtual:
            cause = f"dataset {dataset.name} is stored in other files, which mq does not open"
            raise FileError(path, cause)
        require_array_size_limit(path, dataset.nbytes)
        return dataset[()]


def _convert_tensors(content: Any) -> Any:
    """Convert a tensor, or the tensors of a mapping, to NumPy. Other content is returned as is."""
    import torch

    if isinstance(content, Mapping):
        return {
            key: _convert_tensors(value)
            for key, value in content.items()
            if isinstance(value, torch.Tensor)
        }
    if isinstance(content, torch.Tensor):
        needs_upcast = content.dtype == torch.bfloat16 and content.nbytes <= MAX_ARRAY_BYTES
        return (content.float() if needs_upcast else content).numpy(force=True)
    return content


def _select_matrix(path: Path, arrays: Mapping[str, Any]) -> Any:
    """Return the value of a preferred key, or else the only matrix, or else None."""
    if preferred_keys := [key for key in _PREFERRED_KEYS if key in arrays]:
        return arrays[preferred_keys[0]]
    matrices = {
        key: array
        for key, array in arrays.items()
        if isinstance(array, np.ndarray) and _is_matrix(array)
    }
    if len(matrices) > 1:
        keys = ", ".join(map(str, list(matrices)[:4]))
        raise FileError(path, f'holds several arrays ({keys}); name the one to use "features"')
    return next(iter(matrices.values()), None)


def _squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Remove axes of size 1, as in (steps, 1, feature_dim), until two axes remain."""
    sizes = list(shape)
    while len(sizes) > 2 and 1 in sizes:
        sizes.remove(1)
    return tuple(sizes)


def _is_matrix(array: FloatArray) -> bool:
    has_crops = get_crop_axis(array) is not None
    return (has_crops or len(_squeeze_shape(array.shape)) == 2) and array.size > 0


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".pt": _read_torch,
    ".safetensors": _read_safetensors,
}
FEATURE_SUFFIXES = {*_READERS, *HDF5_SUFFIXES}
