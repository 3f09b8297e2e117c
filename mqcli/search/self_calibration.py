"""The background prompts and similarity scale of a backbone: bundled, or measured on first use."""

import logging
from collections.abc import Iterator
from dataclasses import astuple
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mqcli.backbones.registry import SIGLIP2
from mqcli.extraction.loader import FeatureLoader
from mqcli.search.background import NEAREST_PROMPT_COUNT, PROMPTS_FILE, BackgroundPrompts
from mqcli.search.calibration import Calibration, ScoreWeights, SimilarityScale
from mqcli.search.queries import embed_batch
from mqcli.search.similarity import SimilarityScorer
from mqcli.utils.arrays import FloatArray
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import read_text
from mqcli.utils.progress import Progress
from mqcli.utils.serialization import SafetensorsFormat
from mqcli.utils.versioning import compute_weights_digest

_FORMAT = SafetensorsFormat("calibration", version=1)
_PROMPT_STRIDE = 2  # half of the prompts are as accurate as all, in half the time
_TEXT_BATCH_SIZE = 8
_FRAME_COUNT, _PALETTE_SIZE, _MAX_SHAPE_COUNT = 12, 8, 300
# Cosines spread more on footage than on generated frames: 1.24 for SigLIP2, and 1.27 for CLIP.
_FOOTAGE_STD_RATIO = 1.24


def load_score_weights() -> ScoreWeights:
    """Return the weights of all backbones, which apply to standardised similarities."""
    return Calibration.load(SIGLIP2).score_weights


def load_scorer(
    loader: FeatureLoader, disk_cache: DiskCache, progress: Progress
) -> SimilarityScorer:
    """Return the scorer for the backbone of `loader`, which is measured if it is an `hf:` model.

    Raises:
        MqError: The model is needed, and cannot be loaded.
    """
    if not loader.backbone_config.is_hf_model:
        scale = Calibration.load(loader.backbone).similarity_scale
        return SimilarityScorer(BackgroundPrompts.load(loader.backbone), scale)

    def read_arrays(path: Path) -> dict[str, FloatArray]:
        return _FORMAT.read(path)[0]

    key = _FORMAT.kind, _FORMAT.version, loader.backbone_config.commit, compute_weights_digest()
    if not (arrays := disk_cache.get("phrases", key, read_arrays)):
        arrays = _measure_model(loader, progress)
        disk_cache.put("phrases", key, lambda path: _FORMAT.write(path, arrays, {}))
    prompts = _create_prompts(arrays["phrases"], arrays["axes"])
    return SimilarityScorer(prompts, SimilarityScale(*arrays["scale"].tolist()), is_adaptive=True)


def _measure_model(loader: FeatureLoader, progress: Progress) -> dict[str, FloatArray]:
    config, name = loader.backbone.open_vocabulary, loader.backbone_config.backbone
    assert config is not None
    text_encoder = loader.load_once(config.load_text_encoder)
    logging.getLogger(__name__).info("calibrating %s; this happens once", name)
    texts = sorted(read_text(PROMPTS_FILE).splitlines()[::_PROMPT_STRIDE], key=len)
    rows: list[FloatArray] = []
    with progress("Calibrating", len(texts)) as report:
        for batch in batched(texts, _TEXT_BATCH_SIZE, strict=False):
            rows += embed_batch(text_encoder, batch)
            report(len(rows))
        frames = np.stack(list(_generate_frames(config.side_px)))
        features = loader.encode_images(frames, config.clip_frames)
    embeddings = np.stack(rows)
    axes = BackgroundPrompts.from_embeddings(embeddings).whitening_matrix
    mean, std = astuple(SimilarityScale.fit(_create_prompts(embeddings, axes), features))
    scale = np.array([mean, _FOOTAGE_STD_RATIO * std])
    return {"phrases": embeddings, "axes": np.ascontiguousarray(axes), "scale": scale}


def _create_prompts(embeddings: FloatArray, whitening_matrix: FloatArray) -> BackgroundPrompts:
    return BackgroundPrompts(embeddings, whitening_matrix, NEAREST_PROMPT_COUNT // _PROMPT_STRIDE)


def _generate_frames(side_px: int) -> Iterator[NDArray[np.uint8]]:
    """Yield occluding shapes of decreasing size, which have the statistics of natural images."""
    from PIL import Image, ImageDraw

    for seed in range(_FRAME_COUNT):
        rng = np.random.default_rng(seed)
        levels = rng.uniform(20, 235, (_PALETTE_SIZE, 1)) + rng.normal(0, 30, (_PALETTE_SIZE, 3))
        palette = list(map(tuple, levels.clip(0, 255).astype(int).tolist()))
        canvas = ImageDraw.Draw(image := Image.new("RGB", (side_px, side_px), palette[0]))
        for number in range(1, rng.integers(10, _MAX_SHAPE_COUNT)):
            center = rng.uniform(0, side_px, 2)
            radii = rng.uniform(0.05, 0.5, 2) * side_px / number**0.6
            draw_shape = canvas.ellipse if rng.random() < 0.5 else canvas.rectangle
            draw_shape([*center - radii, *center + radii], palette[rng.integers(_PALETTE_SIZE)])
        yield np.asarray(image)
