"""Reading a feature file of any format, and validating features against a model's input."""

from dataclasses import dataclass

import numpy as np

from mqcli.errors import FileError
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.layouts import Layout, read_layouts
from mqcli.features.native_format import load_features
from mqcli.features.sources import Source

END_TOLERANCE_SECONDS = 2.0  # annotated end times often slightly exceed the video's duration
_FLOAT16_MAX = 65504
_END_TOLERANCE_STEPS = 4  # an extractor drops the last, incomplete window
_MAX_DURATION_ERROR = 0.05  # relative; a step of 16/30 s differs from 0.5 s by more
_MAX_TIME_AXIS_VARIATION = 0.8  # relative to that along the other axis


@dataclass(frozen=True)
class FeatureRequirements:
    """The features that a model accepts."""

    config: FeatureConfig
    feature_dim: int
    required_by: str  # names the weights file or option in error messages
    is_transposed: bool | None = None  # for an external file that matches `feature_dim` both ways

    def validate(self, source: Source, features: Features) -> None:
        """Raise a FileError about `source` unless the model accepts `features`.

        They must match `config` and `feature_dim`, have a step, and lie in the range of float16.
        """
        path, embeddings = source.display_path, features.embeddings
        if not features.config.is_compatible_with(self.config):
            requirement = f"{self.required_by} takes {self.config}"
            raise FileError(path, f"its features are from {features.config}, but {requirement}")
        if (feature_dim := embeddings.shape[1]) != self.feature_dim:
            requirement = f"{self.required_by} takes {self.feature_dim}"
            if source.flow_path:
                requirement += "; for a single stream, pass only its files"
            raise FileError(path, f"its feature dimension is {feature_dim}, but {requirement}")
        if not len(embeddings):
            raise FileError(path, "its features have 0 steps")
        if not -_FLOAT16_MAX <= embeddings.min() <= embeddings.max() <= _FLOAT16_MAX:
            is_in_range = np.abs(embeddings).max(1) <= _FLOAT16_MAX
            cause = f"step {is_in_range.argmin()} contains NaN or a magnitude above {_FLOAT16_MAX}"
            raise FileError(path, f"{cause}, which {self.required_by} cannot take")


def read_feature_file(source: Source, requirements: FeatureRequirements) -> Features:
    """Return the features in the file of `source`, not yet validated against `requirements`.

    An external file has no metadata, so it is assumed to follow `requirements.config`. Its
    feature axis is the one that matches `requirements.feature_dim`.

    Raises:
        FileError: The file is unreadable, contains no feature matrix, or is external and does
            not last `source.annotated_seconds`.
    """
    if source.is_native_features:
        return load_features(source.path)
    layout, config = _select_layout(read_layouts(source), requirements), requirements.config
    features = Features(layout.build_matrix(), config, layout.step_count * config.step_seconds)
    if layout.feature_dim == requirements.feature_dim:  # if not, `validate` reports that instead
        validate_duration(source, features, source.annotated_seconds)
    return features


def validate_duration(source: Source, features: Features, expected_seconds: float | None) -> None:
    """Raise FileError if the step of external `features` contradicts `expected_seconds`."""
    seconds, step_seconds = features.duration_seconds, features.config.step_seconds
    if not matches_duration(seconds, expected_seconds, step_seconds):
        raise FileError(
            source.display_path,
            f"{len(features.embeddings)} steps of {step_seconds:.4g} s are {seconds:.0f} s, but it "
            f"is annotated as {expected_seconds:.0f} s long; the step of the weights, or "
            "--step-seconds, must be that of the features",
        )


def matches_duration(seconds: float, expected_seconds: float | None, step_seconds: float) -> bool:
    """Whether features of `seconds` can be of a video of `expected_seconds`, if that is known."""
    if not expected_seconds:
        return True
    tolerance = max(get_tolerance_seconds(step_seconds), _MAX_DURATION_ERROR * expected_seconds)
    return abs(expected_seconds - seconds) <= tolerance


def get_tolerance_seconds(step_seconds: float) -> float:
    """Return how far an annotated time may exceed the end of features with `step_seconds`."""
    return END_TOLERANCE_SECONDS + _END_TOLERANCE_STEPS * step_seconds


def _select_layout(layouts: list[Layout], requirements: FeatureRequirements) -> Layout:
    matches = [layout for layout in layouts if layout.feature_dim == requirements.feature_dim]
    if len(matches) < 2:
        return (matches or layouts)[0]
    if requirements.is_transposed is not None:
        return matches[requirements.is_transposed]
    # Consecutive steps of a video are similar, and consecutive dimensions are unrelated.
    with np.errstate(all="ignore"):
        stored, transposed = (np.abs(np.diff(item.streams[0], axis=0)).mean() for item in matches)
    return matches[bool(transposed < _MAX_TIME_AXIS_VARIATION * stored)]
