"""Charades-STA on published CLIP features: the bundled detector with another backbone."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from shared import load_charades_embeddings

from mqcli.backbones.hub import limit_hub_timeouts
from mqcli.backbones.registry import SIGLIP2
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.results import ActionDetections
from mqcli.search.background import PROMPTS_FILE, BackgroundPrompts
from mqcli.search.calibration import Calibration, SimilarityScale
from mqcli.search.index import Index
from mqcli.search.proposals import ProposalModel, create_searches, list_window_jobs, search_windows
from mqcli.search.queries import embed_text
from mqcli.search.similarity import SimilarityScorer
from mqcli.utils.arrays import FloatArray, normalize_l2
from mqcli.utils.filesystem import read_text
from mqcli.utils.text import normalize_label


class ClipTextEncoder:
    """X-CLIP's text tower shares the embedding space of CLIP ViT-B/32."""

    def __init__(self) -> None:
        from transformers import AutoModel, AutoTokenizer

        with limit_hub_timeouts():
            self._model = AutoModel.from_pretrained("microsoft/xclip-base-patch32")
            self._tokenizer = AutoTokenizer.from_pretrained("microsoft/xclip-base-patch32")

    @torch.inference_mode()
    def encode_texts(self, texts: list[str]) -> FloatArray:
        """Return the embeddings of `texts`: (texts, feature_dim)."""
        tokens = self._tokenizer(texts, padding=True, return_tensors="pt")
        return self._model.get_text_features(**tokens).pooler_output.numpy()


def search_sentences(
    embeddings_directory: Path, sentences_path: Path, subset: str
) -> Iterator[tuple[ActionDetections, FloatArray]]:
    """Yield the detections and the ground-truth segment, (1, 2), of each sentence.

    Videos, sorted by id, are assigned alternately to the subsets train and test.
    """
    queries = defaultdict(list)
    for line in sentences_path.read_text().splitlines():
        location, sentence = line.split("##")
        video, start, end = location.split()
        queries[video].append((normalize_label(sentence), float(start), float(end)))
    # Frames were sampled at whole seconds; each represents the half-second steps on both sides.
    embeddings = {
        video: normalize_l2(vectors).repeat(2, axis=0)[1:]
        for video, vectors in load_charades_embeddings(embeddings_directory).items()
    }
    videos, encoder, model = sorted(queries), ClipTextEncoder(), ProposalModel()
    prompts = BackgroundPrompts.from_embeddings(
        np.stack([embed_text(encoder, text) for text in read_text(PROMPTS_FILE).splitlines()])
    )
    train_embeddings = np.vstack([embeddings[video] for video in videos[:400:2]])
    scale = SimilarityScale.fit(prompts, train_embeddings)
    scorer, weights = SimilarityScorer(prompts, scale), Calibration.load(SIGLIP2).score_weights
    config = FeatureConfig("clip", "", 0.5, "")
    for video in videos[subset == "test" :: 2]:
        features = Features(embeddings[video], config, len(embeddings[video]) / 2)
        index = Index.from_features(features, prompts)
        for text, *segment in queries[video]:
            query = scorer.build_query(text, {text: embed_text(encoder, text)})
            search = create_searches(scorer, index, [query])[0]
            search_windows(list_window_jobs([search]), model, weights)
            moments = index.timeline.to_seconds(search.get_moments())
            ground_truth = np.array([segment]).clip(max=features.duration_seconds)
            yield ActionDetections(moments, index.timeline, search.similarity), ground_truth
