"""What the text encoder of an open-vocabulary backbone adds to training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mqcli.backbones.registry import get_pinned_name, list_backbones
from mqcli.detectors.config import ModelSpec
from mqcli.extraction.loader import FeatureLoader
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.config import FeatureConfig
from mqcli.search.embedded_text_search import EmbeddedTextSearch
from mqcli.search.queries import QueryEncoder
from mqcli.training.dataset import Dataset, TextSpace
from mqcli.training.linear_classifiers import fit_zero_shot_classifier
from mqcli.training.text_prior_fit import MAX_EXAMPLE_COUNT
from mqcli.utils.cache import DiskCache
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.utils.text import normalize_label


def enable_open_vocabulary(
    spec: ModelSpec, dataset: Dataset, progress: Progress = ignore_progress
) -> tuple[ModelSpec, Dataset]:
    """Return `spec` and `dataset` extended for the features of an open-vocabulary backbone.

    This adds temporal differences, a text prior if a class is rare, and a zero-shot classifier if
    the class names are informative. For other features, the arguments are returned unchanged.
    """
    config = spec.feature_config
    if config is None or not config.backbone:  # the embedding space is unknown
        return spec, dataset
    for backbone in list_backbones(config):
        if backbone.open_vocabulary and config.is_compatible_with(backbone.feature_config):
            text_space = _load_text_space(config, dataset.classes, progress)
            weights = fit_zero_shot_classifier(dataset, text_space.class_embeddings)
            dataset = replace(dataset, zero_shot_weights=weights, text_space=text_space)
            has_rare_class = dataset.count_moments().min() <= MAX_EXAMPLE_COUNT
            spec = replace(
                spec,
                use_temporal_differences=True,
                use_zero_shot_classifier=weights is not None,
                use_zero_shot_softmax=weights is not None,
                use_text_prior=spec.sequence_model and bool(has_rare_class),
            )
    return spec, dataset


def _load_text_space(
    config: FeatureConfig, classes: Sequence[str], progress: Progress
) -> TextSpace:
    cache = DiskCache()
    loader = FeatureLoader(RuntimeOptions(backbone=get_pinned_name(config)), cache, progress)
    texts = list(map(normalize_label, classes))
    embeddings = QueryEncoder(loader, cache, progress).embed_texts(texts)
    search = EmbeddedTextSearch(loader, progress)
    whitening_matrix = search.scorer.prompts.whitening_matrix
    return TextSpace(np.stack([embeddings[text] for text in texts]), whitening_matrix, search)
