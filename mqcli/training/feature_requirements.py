"""Deriving from the inputs which features a training run takes."""

from collections.abc import Sequence

from mqcli.backbones.base import DEFAULT_QUALITY
from mqcli.backbones.registry import (
    SLOWFAST,
    get_backbone,
    get_quality,
    is_ego4d_compatible,
    validate_requested_config,
)
from mqcli.errors import UsageError
from mqcli.extraction.loader import FeatureLoader
from mqcli.features.config import FeatureConfig
from mqcli.features.io import FeatureRequirements
from mqcli.features.layouts import read_layouts
from mqcli.features.native_format import load_features
from mqcli.training.layout_inference import infer_layout
from mqcli.training.splits import AnnotatedSource


def infer_feature_requirements(
    pairs: Sequence[AnnotatedSource],
    loader: FeatureLoader,
    requested: FeatureConfig | None,
    is_transposed: bool | None = None,
) -> FeatureRequirements:
    """Return the feature config and dimension that all sources of `pairs` must have.

    Native feature files determine them, or else the backbone of `loader` if there is a video.
    External feature files rely on `requested`, which is from --backbone and --step-seconds,
    and on `is_transposed`, which is from --layout.

    Raises:
        UsageError: `requested` contradicts the sources, or is needed and None; or
            `is_transposed` is needed and None.
    """
    sources = [source for _, source in pairs]
    if source := next((source for source in sources if source.is_native_features), None):
        features = load_features(source.path)
        config, feature_dim = features.config, features.embeddings.shape[1]
        quality, requested_quality = (
            get_quality(config),
            get_quality(loader.backbone.feature_config),
        )
        uses_option = requested_quality != DEFAULT_QUALITY or any(s.is_video for s in sources)
        if uses_option and quality != requested_quality:
            cause = f"was extracted with --quality {quality}, not {requested_quality}"
            raise UsageError(f"{source.display_path}: {cause}; pass that, or extract it again")
    elif source := next((source for source in sources if source.is_video), None):
        config, feature_dim = loader.feature_config, loader.backbone.feature_dim
    else:
        return _infer_external_requirements(pairs, requested, is_transposed)
    required_by = f"training on {source.display_path}"
    validate_requested_config(requested, config, required_by)
    return FeatureRequirements(config, feature_dim, required_by, is_transposed)


def _infer_external_requirements(
    pairs: Sequence[AnnotatedSource], config: FeatureConfig | None, is_transposed: bool | None
) -> FeatureRequirements:
    annotation, source = pairs[0]
    required_by = f"training on {source.display_path}"
    if config and config.backbone:
        feature_dim, required_by = (
            get_backbone(config).feature_dim,
            f"--backbone {config.backbone}",
        )
        return FeatureRequirements(config, feature_dim, required_by, is_transposed)
    if annotation.span_seconds:
        for layout in read_layouts(source):
            if is_ego4d_compatible(layout.feature_dim, config):
                config = SLOWFAST.feature_config
                return FeatureRequirements(config, layout.feature_dim, required_by, is_transposed)
    if config is None:
        cause = "does not record the time between feature vectors"
        raise UsageError(f"{source.display_path}: {cause}; give --step-seconds")
    layout = infer_layout(pairs, config.step_seconds, is_transposed)
    return FeatureRequirements(config, layout.feature_dim, required_by, layout.is_transposed)
