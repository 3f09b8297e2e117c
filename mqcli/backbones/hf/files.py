"""The files of a model, on the hub or in a local directory, and the commit that identifies them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import orjson

from mqcli.backbones.hub import get_repository_directory, wrap_download_errors
from mqcli.errors import UsageError
from mqcli.features.config import HF_PREFIX
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import hash_key

Library = Literal["transformers", "open_clip"]

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_COMMIT, _DIGEST = re.compile(r"[0-9a-f]{40}"), re.compile(r"[0-9a-f]{64}")
_CONFIG_PATTERNS = ("*.json", "*.txt", "*.model", "*.tiktoken")  # tokenizers too, and no code
# In order of preference. Both libraries read a .bin file with torch's `weights_only` unpickler.
_WEIGHT_PATTERNS: tuple[tuple[Library, str], ...] = (
    ("transformers", "model*.safetensors"),
    ("open_clip", "open_clip*.safetensors"),
    ("transformers", "pytorch_model*.bin"),
    ("open_clip", "open_clip*.bin"),
)


class ModelReference(NamedTuple):
    """One immutable version of a model."""

    location: str  # OWNER/NAME, or the absolute path of a directory
    commit: str  # for a directory, the SHA-256 of its model files

    @property
    def name(self) -> str:
        """The value of `FeatureConfig.backbone`."""
        return HF_PREFIX + self.location

    @staticmethod
    def resolve(text: str) -> ModelReference:
        """Parse DIRECTORY, OWNER/NAME or OWNER/NAME@REVISION; a revision may be a commit or digest.

        Without a revision, the hub is contacted only if its cache has no commit of the model.

        Raises:
            UsageError: `text` has none of these forms.
            DownloadError: The hub is needed, and the request failed.
            FileError: A file of the directory is unreadable.
        """
        location, separator, revision = text.rpartition("@")
        if separator and _DIGEST.fullmatch(revision):
            return ModelReference(location, revision)
        if text and (directory := _find_directory(text)):
            return ModelReference(str(directory), _compute_directory_digest(directory))
        if not separator:
            location, revision = text, ""
        if not _REPOSITORY.fullmatch(location):
            expected = f"expected {HF_PREFIX}OWNER/NAME, or {HF_PREFIX} and an existing directory"
            raise UsageError(f'unknown backbone "{HF_PREFIX}{text}"; {expected}')
        if not revision:
            with suppress(OSError, ValueError):
                revision = (get_repository_directory(location) / "refs" / "main").read_text()
        if not _COMMIT.fullmatch(revision):
            with wrap_download_errors(location):
                from huggingface_hub import HfApi

                revision = HfApi().resolve_revision(location, revision=revision or None).resolved
        return ModelReference(location, revision)

    def fetch_files(self) -> tuple[Path, Library]:
        """Return the model's directory, after downloading it once, and the library that loads it.

        Raises:
            UsageError: There is no supported model, or a local one has changed or is missing.
            DownloadError: A file is not cached and the download failed.
        """
        is_local = bool(_DIGEST.fullmatch(self.commit))
        if not is_local:
            directory = self._download_files(_CONFIG_PATTERNS)
        elif _compute_directory_digest(directory := Path(self.location)) != self.commit:
            cause = f"does not hold the model with the digest {self.commit[:7]}"
            advice = f"if it has moved, pass --backbone {HF_PREFIX}DIRECTORY"
            raise UsageError(f"{directory}: {cause}; {advice}")
        for library, pattern in _WEIGHT_PATTERNS:
            if _has_config(directory, library):
                if not is_local:
                    self._download_files([pattern])
                if any(directory.glob(pattern)):
                    return directory, library
        expected = "config.json or open_clip_config.json, and its .safetensors or .bin weights"
        raise UsageError(f"{self.name}: no model of transformers or open_clip; expected {expected}")

    def _download_files(self, patterns: Iterable[str]) -> Path:
        with wrap_download_errors(self.location):
            from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

            download = partial(
                snapshot_download,
                self.location,
                revision=self.commit,
                allow_patterns=list(patterns),
                ignore_patterns="*/*",
            )
            with suppress(errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
                # Without the file listing, the client takes a partial snapshot for a complete one.
                get_cached_repo_tree(self.location, revision=self.commit)
                return Path(download(local_files_only=True))  # shows no progress bar
            return Path(download())


def _find_directory(text: str) -> Path | None:
    with suppress(RuntimeError):  # "~name" of an unknown user
        if (path := Path(text).expanduser()).is_dir():
            return path.resolve()
    return None


def _compute_directory_digest(directory: Path) -> str:
    patterns = *_CONFIG_PATTERNS, *(pattern for _, pattern in _WEIGHT_PATTERNS)
    paths = sorted({path for pattern in patterns for path in directory.glob(pattern)})
    get_digest = DiskCache().get_content_digest
    return hash_key(
        [(path.name, get_digest(path)) for path in paths if path.is_file() and path.stat().st_size]
    )


def _has_config(directory: Path, library: Library) -> bool:
    if library == "open_clip":
        return (directory / "open_clip_config.json").is_file()
    with suppress(OSError, ValueError, TypeError):  # timm's config.json has no "model_type"
        return "model_type" in orjson.loads((directory / "config.json").read_bytes())
    return False
