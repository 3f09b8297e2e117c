"""ViT+, the thesis's first model: a vision transformer block before each encoder convolution."""

import math

from torch import Tensor, nn

from mqcli.detectors.attention import DotProductAttention, MultiHeadAttention
from mqcli.detectors.config import (
    THESIS_WINDOW_STEPS,
    AttentionConfig,
    MlpConfig,
    ModelSpec,
    PositionKind,
)
from mqcli.detectors.layers import MaskedConv, Mlp, PositionalEncoding
from mqcli.detectors.pyramids.base import AttentionLayer
from mqcli.detectors.pyramids.vanilla import VanillaPyramid
from mqcli.runtime.dropout import Dropout


class VitLevel(nn.Module):
    """A transformer block over at most `max_steps` steps, then a convolution with `stride`."""

    def __init__(
        self,
        attention: AttentionConfig,
        mlp: MlpConfig,
        positions: PositionKind,
        *,
        max_steps: int,
        stride: int,
    ) -> None:
        super().__init__()
        dim = attention.dim
        self.positions = PositionalEncoding(positions, max_steps, dim)
        self.dropout = Dropout(attention.dropout)
        self.attention_norm = nn.LayerNorm(dim)
        dot_product = DotProductAttention(attention.head_count, attention.dropout)
        self.attention = MultiHeadAttention(dim, dot_product)
        self.mlp_norm = nn.LayerNorm(dim)
        self.mlp = Mlp(mlp)
        self.conv = MaskedConv(dim, dim, stride)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.attention_norm(self.dropout(self.positions(x)))
        # As in the thesis's code, the attention output feeds only the MLP, not the residual path.
        return self.conv(x + self.mlp(self.mlp_norm(x + self.attention(x, x, x, mask))), mask)


class VitPlusPyramid(VanillaPyramid):
    """The vanilla pyramid with a `VitLevel` on each level of the encoder."""

    setting_names = (
        *VanillaPyramid.setting_names,
        "mlp_width",
        "heads",
        "positions",
        "activation",
        "dropout",
        "mlp_dropout",
    )

    def build_encoder_level(self, spec: ModelSpec, level: int) -> nn.Module:
        # The position tables keep the thesis's size even if the windows are shorter.
        window_steps = max(spec.clip_steps, THESIS_WINDOW_STEPS)
        return VitLevel(
            spec.attention_config,
            spec.mlp_config,
            spec.positions,
            max_steps=math.ceil(window_steps / 2 ** max(level - 1, 0)),
            stride=2 if level else 1,
        )

    def list_attention_layers(self) -> list[AttentionLayer]:
        return self._find_encoder_layers("encoder", DotProductAttention)
