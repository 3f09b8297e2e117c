"""An action's text, exemplars and negative queries -> vectors in the backbone's space."""

import shlex
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mqcli.backbones.base import TextEncoder
from mqcli.backbones.registry import DEFAULT_BACKBONE, get_pinned_name
from mqcli.errors import FileError, UsageError
from mqcli.extraction.loader import FeatureLoader
from mqcli.features.io import FeatureRequirements
from mqcli.features.native_format import read_config_and_digest
from mqcli.features.sources import Source
from mqcli.search.actions import LIKE_USAGE, Action, Exemplar
from mqcli.search.cache import SearchCache
from mqcli.search.similarity import QueryEmbedding, SimilarityScorer
from mqcli.utils.arrays import FloatArray, normalize_l2
from mqcli.utils.cache import DiskCache
from mqcli.utils.file_snapshot import FileSnapshot
from mqcli.utils.filesystem import require_regular_file
from mqcli.utils.progress import Progress

_PROMPT_TEMPLATES = ("{}", "a video of {}.")  # cached under _TEXT_EMBEDDING_VERSION


class QueryKey(NamedTuple):
    """What the result of an action depends on."""

    text: str
    exemplar_keys: tuple[Hashable, ...]  # by content, as the files were when they were loaded
    negative_texts: tuple[str, ...]


def embed_text(text_encoder: TextEncoder, text: str) -> FloatArray:
    """Return the unit-length mean embedding of `text` over the prompt templates."""
    return embed_batch(text_encoder, [text])[0]


def embed_batch(text_encoder: TextEncoder, texts: Sequence[str]) -> list[FloatArray]:
    """Return `embed_text` of each of `texts`, from one call of `text_encoder`."""
    prompts = [template.format(text) for text in texts for template in _PROMPT_TEMPLATES]
    embeddings = normalize_l2(text_encoder.encode_texts(prompts))
    return [normalize_l2(rows.mean(0)) for rows in np.split(embeddings, len(texts))]


class QueryEncoder:
    """Embeds and caches the parts of actions. The text encoder loads on the first cache miss."""

    def __init__(
        self, feature_loader: FeatureLoader, disk_cache: DiskCache, progress: Progress
    ) -> None:
        """Raises UsageError if the backbone of `feature_loader` has no text encoder."""
        backbone = feature_loader.backbone
        if backbone.open_vocabulary is None:
            cause = f"{backbone.feature_config.backbone} has no text encoder"
            raise UsageError(f"{cause}; run: mq query INPUT --weights model.safetensors")
        self.requirements = FeatureRequirements(
            backbone.feature_config, backbone.feature_dim, "a search by text"
        )
        self._loader, self._config = feature_loader, backbone.open_vocabulary
        self._cache = SearchCache(disk_cache, backbone.feature_config, feature_loader.decoder)
        self._progress = progress
        self._text_embeddings: dict[str, FloatArray] = {}
        self._exemplars: dict[Hashable, FloatArray] = {}

    def load_query_keys(self, actions: Sequence[Action]) -> list[QueryKey]:
        """Embed the exemplars of `actions`, or raise MqError, and return each action's key."""
        return [
            QueryKey(
                action.text,
                tuple(map(self._load_exemplar, action.exemplars)),
                action.negative_texts,
            )
            for action in actions
        ]

    def encode(self, keys: Sequence[QueryKey], scorer: SimilarityScorer) -> list[QueryEmbedding]:
        """Return the query of each of `keys`, which come from `load_query_keys`, for `scorer`."""
        texts = {text for key in keys for text in (key.text, *key.negative_texts)}
        embeddings = self.embed_texts(texts - {""})
        return [
            scorer.build_query(
                text, embeddings, [self._exemplars[key] for key in exemplar_keys], negative_texts
            )
            for text, exemplar_keys, negative_texts in keys
        ]

    def embed_texts(self, texts: Iterable[str]) -> dict[str, FloatArray]:
        """Return the embedding of each of `texts`, in their order."""
        texts, known = list(texts), self._text_embeddings
        for text in set(texts) - known.keys():
            if (embedding := self._cache.get_text_embedding(text)) is not None:
                known[text] = embedding
        if missing := sorted(set(texts) - known.keys()):
            text_encoder = self._text_encoder  # any download shows its own progress first
            batch_size = self._config.text_batch_size
            with self._progress("Encoding queries", len(missing)) as report:
                for start in range(0, len(missing), batch_size):
                    report(start)
                    batch = missing[start : start + batch_size]
                    known.update(zip(batch, embed_batch(text_encoder, batch), strict=True))
                    for text in batch:
                        self._cache.put_text_embedding(text, known[text])
        return {text: known[text] for text in texts}

    def require_compatible(self, source: Source) -> None:
        """Raise an error if `source` holds features that the text encoder does not match.

        Raises:
            FileError: They match the text encoder of another backbone.
            UsageError: They match none.
        """
        if source.is_video:
            return
        require_regular_file(source.path)
        config = read_config_and_digest(source.path)[0] if source.is_native_features else None
        required = self.requirements.config
        if config and (config.is_hf_model or config.backbone == DEFAULT_BACKBONE):
            if (config.is_hf_model or required.is_hf_model) and not config.is_compatible_with(
                required
            ):
                cause = f"its features are from {config}, but this search uses {required.backbone}"
                option = f"--backbone {shlex.quote(get_pinned_name(config))}"
                raise FileError(source.display_path, f"{cause}; search it with {option}")
        else:
            command = f"mq query {shlex.quote(str(source.path))} --weights model.safetensors"
            raise UsageError(
                f"{source.display_path}: these features need trained weights; run: {command}"
            )

    def _load_exemplar(self, exemplar: Exemplar) -> Hashable:
        if not exemplar.path.is_file():
            raise FileError(exemplar.path, f"no such file; {LIKE_USAGE}")
        snapshot = self._cache.take_snapshot(exemplar.path)
        key = snapshot.digest, exemplar.time_range
        if key not in self._exemplars:
            self._exemplars[key] = self._embed_exemplar(exemplar, snapshot)
        return key

    def _embed_exemplar(self, exemplar: Exemplar, snapshot: FileSnapshot) -> FloatArray:
        """Return the embeddings of the intact steps of `exemplar`."""
        if exemplar.is_image:
            shape = self._config.side_px, self._config.clip_frames
            return self._loader.load_image_features(snapshot, *shape).embeddings
        self.require_compatible(source := Source.from_path(exemplar.path, exemplar.time_range))
        features, error = self._loader.load_features(source, self.requirements, snapshot)
        embeddings = features.embeddings[features.compute_intact_mask()]
        is_truncated = features.duration_seconds < exemplar.time_range.end_seconds
        if error and (is_truncated or not len(embeddings)):
            raise error
        return embeddings

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        return self._loader.load_once(self._config.load_text_encoder)
