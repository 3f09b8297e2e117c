"""A convolutional encoder-decoder pyramid, and the base class of xGPN and ViT+."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.layers import InputEmbedding, MaskedConv
from mqcli.detectors.pyramids.base import BasePyramid, ConvDecoder, Level


class VanillaPyramid(BasePyramid):
    """Strided convolutions and a `ConvDecoder`. Subclasses override `build_encoder_level`."""

    setting_names: ClassVar[tuple[str, ...]] = ("levels", "embedding")

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.embedding = InputEmbedding(spec.pyramid_input_dim, spec.width, spec.embedding)
        self.encoder = nn.ModuleList(
            self.build_encoder_level(spec, level) for level in range(spec.levels)
        )
        self.decoder = ConvDecoder(spec.width, spec.levels)

    def build_encoder_level(self, spec: ModelSpec, level: int) -> nn.Module:
        """Return the encoder module of `level`, which halves the step count unless `level` is 0."""
        return MaskedConv(spec.width, spec.width, stride=2 if level else 1)

    def forward(self, x: Tensor, mask: Tensor) -> list[Level]:
        x = F.relu(self.embedding(x, mask))
        encoded = []
        for level, encoder in enumerate(self.encoder):
            x, mask = F.relu(encoder(x, mask)), mask[:, :: 2 if level else 1]
            encoded.append(Level(x, mask))
        return self.decoder(encoded)
