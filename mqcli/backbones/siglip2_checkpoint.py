"""SigLIP2's weights and tokenizer, from the Hugging Face hub."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from mqcli.backbones.hub import fetch_model_file, make_corrupt_download_error

IMAGE_PREFIX, TEXT_PREFIX = "vision_model.", "text_model."
TOKEN_COUNT = 64  # every text is padded or truncated to this length
_REPOSITORY = "google/siglip2-base-patch16-224"
_HEADER_OFFSET_BYTES = 8  # a safetensors file starts with the size of its JSON header


class SiglipCheckpoint(NamedTuple):
    """The local paths of the model's files."""

    weights_path: Path
    tokenizer_path: Path

    @classmethod
    def fetch(cls, commit: str) -> SiglipCheckpoint:
        """Download both files at `commit` once, so that after any first run mq works offline.

        Raises:
            DownloadError: A file is not cached and the download failed.
        """
        filenames = ("model.safetensors", "tokenizer.model")
        return cls(*(fetch_model_file(_REPOSITORY, commit, filename) for filename in filenames))

    def map_tensors(self, prefix: str) -> dict[str, NDArray[np.float32]]:
        """Return the tensors whose names start with `prefix`, memory-mapped and without `prefix`.

        `safe_open` only validates the file, because it copies each tensor that it returns. Even
        with `get_slice` for the token table, which is half of the file, the copies make a query
        with a new text slower and raise its peak memory from 460 to 790 MB.

        Raises:
            DownloadError: The weights file is corrupt or unreadable.
        """
        try:
            safe_open(self.weights_path, "np")
        except (OSError, SafetensorError) as error:
            raise make_corrupt_download_error(self.weights_path) from error
        content = np.asarray(np.memmap(self.weights_path, mode="c"))
        header_size = int.from_bytes(content[:_HEADER_OFFSET_BYTES].tobytes(), "little")
        header, data = np.split(content[_HEADER_OFFSET_BYTES:], [header_size])
        tensors = {}
        for name, entry in orjson.loads(header.tobytes()).items():
            if name.startswith(prefix):
                values = data[slice(*entry["data_offsets"])].view(np.float32)
                tensors[name.removeprefix(prefix)] = values.reshape(entry["shape"])
        return tensors
