"""RTD-Net's boundary-attentive encoder, which has a single level."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.layers import (
    RTD_NET_POSITION_BASE,
    InputEmbedding,
    MaskedConv,
    build_mlp,
    compute_sinusoidal_positions,
)
from mqcli.detectors.pyramids.base import BasePyramid, Level


class BoundaryPredictor(nn.Module):
    """Predicts start and end logits, (batch, steps, 2)."""

    def __init__(self, in_dim: int, dim: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList([MaskedConv(in_dim, dim), MaskedConv(dim, dim)])
        self.predict = nn.Linear(dim, 2)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for conv in self.convs:
            x = F.relu(conv(x, mask))
        return self.predict(x).float()


class RtdNetPyramid(BasePyramid):
    """Weights the features by start and by end probability, and encodes both copies with an MLP."""

    setting_names = ("embedding", "curves")

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        input_dim, dim = spec.pyramid_input_dim, spec.width
        has_learned_curves = spec.curves == "learned"
        if not has_learned_curves and spec.input_dim < 2:
            raise ValueError(
                "curves=input takes start and end probabilities from the last 2 feature channels, "
                f"but the feature dimension is {spec.input_dim}"
            )
        self.curve_channels = slice(spec.input_dim - 2, spec.input_dim)
        self.curves = BoundaryPredictor(input_dim, dim // 2) if has_learned_curves else None
        self.embedding = InputEmbedding(input_dim, dim // 2, spec.embedding)
        self.encoder = build_mlp(2 * dim, dim, dim)

    def forward(self, x: Tensor, mask: Tensor) -> list[Level]:
        logits = self.curves(x, mask) if self.curves else None
        if logits is None:
            curves = _normalize_min_max(x[..., self.curve_channels], mask)
        else:
            curves = logits.sigmoid()
        weighted = (2 * curves[..., None] * self.embedding(x, mask)[:, :, None]).flatten(2)
        positions = compute_sinusoidal_positions(weighted, RTD_NET_POSITION_BASE)
        features = self.encoder(torch.cat([weighted, positions.expand_as(weighted)], dim=2))
        return [Level(features, mask, logits)]


def _normalize_min_max(curves: Tensor, mask: Tensor) -> Tensor:
    """Scale each curve of each window to [0, 1] over its valid steps."""
    curves = curves.where(mask[..., None], curves[:, :1])
    minimum, maximum = curves.aminmax(dim=1, keepdim=True)
    return (curves - minimum) / (maximum - minimum).clamp(min=1e-6)
