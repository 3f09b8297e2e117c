"""The fitted numbers of open-vocabulary search, one set for each backbone."""

import math
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from mqcli.backbones.base import Backbone
from mqcli.search.background import BackgroundPrompts
from mqcli.utils.arrays import FloatArray, normalize_l2
from mqcli.utils.filesystem import WEIGHTS_DIR, read_text, write_atomically

_MAX_ADAPTATION_STEPS = 512
# Videos differ by less than this from a correct scale: in standard deviations, and as a log ratio.
_MEAN_TOLERANCE, _STD_TOLERANCE = 0.45, 0.3
_MIN_STD = 1e-5


@dataclass(frozen=True)
class SimilarityScale:
    """The distribution of the background prompts' cosines, less the hubness bias, on footage."""

    mean: float
    std: float

    @staticmethod
    def fit(prompts: BackgroundPrompts, features: FloatArray) -> SimilarityScale:
        """Measure the scale on `features` (frames, feature_dim) of any footage; needs no labels."""
        features = normalize_l2(features.astype(np.float32))
        cosines = prompts.embeddings @ features.T - prompts.compute_hubness_bias(features)
        std = max(round(float(cosines.std()), 5), _MIN_STD)
        return SimilarityScale(round(float(cosines.mean()), 5), std)

    def adapt(self, prompts: BackgroundPrompts, features: FloatArray) -> SimilarityScale:
        """Return this estimate, corrected by the `features` (steps, feature_dim) of one video.

        A small difference is mostly due to the video's content, and is ignored. A large one shows
        that the estimate does not suit the model, so the video's own scale replaces it.
        """
        measured = SimilarityScale.fit(
            prompts, features[:: len(features) // _MAX_ADAPTATION_STEPS + 1]
        )
        std = self.std * math.exp(_shrink(math.log(measured.std / self.std), _STD_TOLERANCE))
        return SimilarityScale(
            self.mean + _shrink(measured.mean - self.mean, _MEAN_TOLERANCE * std), std
        )


@dataclass(frozen=True)
class ScoreWeights:
    """A logistic regression from `ScoreInputs` to the probability that a moment is a hit."""

    detector_logit: float
    peak_similarity: float
    redundancy: float
    log_word_count: float
    bias: float


@dataclass(frozen=True)
class Calibration:
    """What `python -m mqcli.training.build_weights` fits besides the detector."""

    similarity_scale: SimilarityScale
    score_weights: ScoreWeights

    @staticmethod
    def load(backbone: Backbone, directory: Path = WEIGHTS_DIR) -> Calibration:
        """Read the calibration that `save` wrote for `backbone`."""
        return msgspec.json.decode(read_text(_get_path(backbone, directory)), type=Calibration)

    def save(self, backbone: Backbone, directory: Path) -> None:
        """Write the calibration of `backbone` to `directory`, as JSON."""
        with write_atomically(_get_path(backbone, directory)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def _shrink(difference: float, tolerance: float) -> float:
    """Return about 0 for a `difference` well within `tolerance`, and all of it well beyond."""
    return difference * (1 - math.exp(-((difference / tolerance) ** 2)))


def _get_path(backbone: Backbone, directory: Path) -> Path:
    return directory / f"calibration-{backbone.feature_config.backbone}.json"
