"""The interface of a feature pyramid, and the convolutional decoder that several share."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from mqcli.detectors.attention import AttentionModule
from mqcli.detectors.config import Activation
from mqcli.detectors.layers import ACTIVATIONS, MaskedConv, MaskedConvTranspose


class Level(NamedTuple):
    """One level of a feature pyramid."""

    features: Tensor  # (batch, steps, dim)
    mask: Tensor  # (batch, steps), true for valid steps
    curve_logits: Tensor | None = None  # (batch, steps, 2): start and end, if the pyramid has them


class AttentionLayer(NamedTuple):
    """An attention module, with what `mq attention` needs to show it."""

    name: str
    level: int  # one of its steps covers 2**level input steps
    module: AttentionModule
    has_proposal_queries: bool = False  # otherwise its queries are steps


class BasePyramid(nn.Module):
    """A subclass is built from a `ModelSpec`, and its `forward(x, mask)` returns `list[Level]`.

    The levels run from the finest to the coarsest, each with half the steps of the previous one.
    """

    setting_names: ClassVar[tuple[str, ...]]  # the `ModelSpec` fields that `--set` can change

    def list_attention_layers(self) -> list[AttentionLayer]:
        """Return the attention layers, in execution order."""
        return []

    def _find_encoder_layers(
        self, name: str, module_type: type[AttentionModule]
    ) -> list[AttentionLayer]:
        """For an encoder with one module per level, whose first two run at full resolution."""
        modules = (module for module in self.modules() if isinstance(module, module_type))
        return [
            AttentionLayer(name, max(index - 1, 0), module) for index, module in enumerate(modules)
        ]


class ConvDecoder(nn.Module):
    """A top-down path of transposed convolutions, with a skip connection from each level."""

    def __init__(self, dim: int, level_count: int, activation: Activation = "relu") -> None:
        super().__init__()
        self.up = nn.ModuleList(MaskedConvTranspose(dim) for _ in range(level_count - 1))
        self.skip = nn.ModuleList(MaskedConv(dim, dim) for _ in range(level_count - 1))
        self.fuse = nn.ModuleList(MaskedConv(dim, dim) for _ in range(level_count))
        self.activation = ACTIVATIONS[activation]

    def forward(self, encoded: list[Level]) -> list[Level]:
        activation, top = self.activation, encoded[-1]
        decoded = [Level(activation(self.fuse[0](top.features, top.mask)), top.mask)]
        for index, (features, mask, _) in enumerate(encoded[-2::-1]):
            coarser = decoded[-1]
            upsampled = self.up[index](coarser.features, coarser.mask)[:, : features.shape[1]]
            summed = activation(self.skip[index](features, mask)) + activation(upsampled)
            decoded.append(Level(activation(self.fuse[index + 1](summed, mask)), mask))
        return decoded[::-1]
