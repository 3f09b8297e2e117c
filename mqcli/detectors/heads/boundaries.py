"""Boundary curves: the probability that a moment starts, or ends, at each step.

`curve_logits` is (batch, steps, curves), with start and end first. `segments` is
(batch, segments, 2), in steps.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mqcli.detectors.layers import MaskedConv

_CURVE_EXPONENT = 2.0


class CurvePredictor(nn.Module):
    """Predicts one logit per step, (batch, steps)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.conv = MaskedConv(dim, dim)
        self.predict = nn.Linear(dim, 1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.predict(F.relu(self.conv(x, mask)))[..., 0]


def compute_boundary_scores(curve_logits: Tensor, step_mask: Tensor, segments: Tensor) -> Tensor:
    """Return each segment's start probability times its end probability, (batch, segments, 1)."""
    last_step = (step_mask.sum(1) - 1)[:, None, None]
    positions = segments.nan_to_num().clamp(min=0).minimum(last_step)
    curves = curve_logits[..., :2].sigmoid()
    before = curves.gather(1, positions.floor().long())
    after = curves.gather(1, positions.ceil().long())
    return ((before + after) / 2).prod(2, keepdim=True)


def refine_boundaries(
    curve_logits: Tensor, step_mask: Tensor, segments: Tensor, std_ratio: float
) -> Tensor:
    """Move each boundary to its mean position under its curve times a Gaussian prior.

    The prior's standard deviation is `std_ratio` times the segment's length.
    """
    positions = torch.arange(curve_logits.shape[1], device=segments.device) + 0.5
    stds = (std_ratio * segments.diff()).clamp(min=0.5)[..., None]
    # (batch, segments, 2, steps)
    log_prior = -(((positions - segments[..., None]) / stds) ** 2) / 2
    log_curves = F.logsigmoid(curve_logits).masked_fill(~step_mask[..., None], -torch.inf)
    return (log_prior + _CURVE_EXPONENT * log_curves.mT[:, None]).softmax(3) @ positions
