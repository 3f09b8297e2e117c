"""`ModelSpec`, which describes a detector, and its form in the header of a weights file."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from mqcli.detectors.presets import MODELS
from mqcli.errors import FileError
from mqcli.features.config import FeatureConfig
from mqcli.features.differences import DIFFERENCE_RADII_STEPS
from mqcli.utils.serialization import SafetensorsFormat

WEIGHTS_FORMAT = SafetensorsFormat("weights", version=4)
THESIS_WINDOW_STEPS = 928

Dimension = Annotated[int, Meta(ge=2, le=8192)]
Depth = Annotated[int, Meta(ge=1, le=12)]
Count = Annotated[int, Meta(ge=1, le=1024)]
AnchorScale = Annotated[float, Meta(gt=0, le=1024)]
Ratio = Annotated[float, Meta(ge=0, lt=1)]
Activation = Literal["gelu", "relu"]
EmbeddingKind = Literal["convolution", "linear"]
PositionKind = Literal["none", "fixed", "learned"]
Decoding = Literal["thesis", "nms", "soft-nms", "sharp", "joined", "actionformer", "none"]


@dataclass(frozen=True)
class AttentionConfig:
    """The arguments of a multi-head attention layer."""

    dim: int
    head_count: int
    dropout: float


@dataclass(frozen=True)
class MlpConfig:
    """The arguments of a transformer's two-layer MLP."""

    dim: int
    hidden_dim: int
    activation: Activation
    dropout: float


class RescoringWeights(NamedTuple):
    """The logistic regression that scores the moments of a trained detector."""

    sequence_share: Annotated[float, Meta(ge=0, le=1)]  # in a geometric mean with the network
    slope: float  # of the logarithm of the combined evidence
    redundancy: float  # of the overlap with a better moment of the class
    repetition: float  # of not being the class's best moment in the video
    bias: float


@dataclass(frozen=True)
class ModelSpec:
    """The architecture and post-processing of a detector. The defaults are ReMoT Small.

    Field names are the names that `--set` takes, and are stored in weights files: a renamed field
    needs an entry in `_STORED_FIELD_NAMES`.

    Raises:
        ValueError: `pyramid` is unknown, `width` is odd, or the step duration is not positive.
    """

    input_dim: int
    classes: tuple[str, ...]
    width: Dimension = 256  # the hidden dimension
    mlp_width: Dimension = 2048
    heads: Count = 8  # attention heads
    dropout: Ratio = 0.2  # on attention weights and residual branches
    mlp_dropout: Ratio = 0.1

    pyramid: str = "remot"  # a key of `model.PYRAMIDS`
    levels: Depth = 6
    embedding: EmbeddingKind = "convolution"
    positions: PositionKind = "none"
    block_steps: Count = 32  # the size of a local attention block or sliding window
    downsampling: Literal["convolution", "max-pool"] = "convolution"
    decoder: Literal["attention", "one-way", "convolution", "none"] = "attention"
    activation: Activation = "gelu"
    neighbours: Count = 12  # k of xGPN's k-nearest-neighbour graph
    # RTD-Net's start and end probabilities; "input" takes the last two feature channels.
    curves: Literal["learned", "input"] = "learned"

    head: Literal["anchors", "anchor-free", "queries"] = "anchors"
    tower_layers: Depth = 4
    norm_groups: Count = 32
    anchor_strides: tuple[AnchorScale, ...] = (1.0, 10.0)  # anchor lengths, in level strides
    matching: Literal["centre", "overlap"] = "centre"
    linear_path: bool = False  # add a learned linear classifier on mean segment features
    probe: bool = False  # add a ridge regression on mean segment features, at inference only
    queries: Count = 32
    query_layers: Depth = 6
    refines_segments: bool = False  # each query layer samples around the previous one's segments
    decoding: Decoding = "thesis"

    # None for the bundled detector, whose input is similarity channels.
    feature_config: FeatureConfig | None = None
    clip_steps: Annotated[int, Meta(ge=8, le=4096)] = THESIS_WINDOW_STEPS  # the window length
    clip_overlap: Annotated[float, Meta(ge=0.1, le=0.75)] = 0.25
    standardises: bool = False  # normalise the input by the training set's mean and deviation
    use_temporal_differences: bool = False  # append them to the input channels
    use_zero_shot_classifier: bool = False  # add zero-shot logits from the class names' embeddings
    use_zero_shot_softmax: bool = False  # anchor-free head only; the others have a softmax
    pooling_steps: Count = 1  # feature vectors that are averaged into one step of the detector
    # A window of n steps loses n / (n + centering_steps) of its mean; 0 disables this.
    centering_steps: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    sequence_model: bool = False  # add a hidden Markov model of the whole video
    use_text_prior: bool = False  # with `sequence_model`: add a search by class name
    rescoring: RescoringWeights | None = None  # None for uncalibrated scores

    # Conventions of the code that trained imported weights.
    zero_pad_clips: bool = False  # pad to `clip_steps` without a mask, as the thesis's code does
    convolves_padding: bool = False  # convolve padding that holds a norm's bias (ActionFormer)
    projects_input: bool = False
    first_point_steps: Annotated[float, Meta(ge=0, le=64)] = 0.5  # the position of step 0

    def __post_init__(self) -> None:
        # Checked against the presets, because `model.PYRAMIDS` imports torch.
        pyramids = {str(preset.get("pyramid", ModelSpec.pyramid)) for preset in MODELS.values()}
        if self.pyramid not in pyramids:
            raise ValueError(f'pyramid="{self.pyramid}" is not one of {sorted(pyramids)}')
        if self.width % 2:
            raise ValueError(f"width={self.width} must be even")
        if self.feature_config and not 0 < (step := self.feature_config.step_seconds) < math.inf:
            raise ValueError(f"step_seconds must be positive and finite, got {step}")

    @property
    def pyramid_input_dim(self) -> int:
        """`input_dim` plus any temporal difference channels."""
        return self.input_dim + len(DIFFERENCE_RADII_STEPS) * self.use_temporal_differences

    @property
    def attention_config(self) -> AttentionConfig:
        """The arguments of every attention layer."""
        return AttentionConfig(self.width, self.heads, self.dropout)

    @property
    def mlp_config(self) -> MlpConfig:
        """The arguments of every transformer MLP."""
        return MlpConfig(self.width, self.mlp_width, self.activation, self.mlp_dropout)


# The names in weights files and in `mq info`, where they differ from those of ModelSpec.
_STORED_FIELD_NAMES = {
    "input_dim": "input_width",
    "feature_config": "recipe",
    "use_temporal_differences": "sees_changes",
    "use_zero_shot_classifier": "knows_names",
    "use_zero_shot_softmax": "names_compete",
    "zero_pad_clips": "fills_clips_with_zeros",
}


def serialize_spec(spec: ModelSpec) -> dict[str, Any]:
    """Return the fields of `spec` under their stored names."""
    values = asdict(spec) | {"rescoring": spec.rescoring and tuple(spec.rescoring)}
    return {_STORED_FIELD_NAMES.get(name, name): value for name, value in values.items()}


def read_spec(path: Path) -> ModelSpec:
    """Return the spec of the weights file at `path`, of any format version.

    Raises:
        FileError: `path` is not a weights file, or has a field that this version does not know.
    """
    field_names = {
        _STORED_FIELD_NAMES.get(field.name, field.name): field.name for field in fields(ModelSpec)
    }
    with WEIGHTS_FORMAT.open(path) as (header, _):
        stored_spec = dict(header["spec"])
        if header["version"] == 1:
            stored_spec["decoding"] = "thesis" if stored_spec.pop("soft_nms", True) else "nms"
        if unknown := sorted(stored_spec.keys() - field_names.keys()):
            raise FileError(path, f"its spec has unknown fields {unknown}; upgrade mq to open it")
        values = {field_names[name]: value for name, value in stored_spec.items()}
        return msgspec.convert(values, ModelSpec)
