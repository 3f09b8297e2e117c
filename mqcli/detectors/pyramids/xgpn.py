"""xGPN, the graph pyramid of VSGN: an edge convolution in parallel with each temporal one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mqcli.detectors.attention import AttentionModule
from mqcli.detectors.config import ModelSpec
from mqcli.detectors.layers import MaskedConv, apply_max_pool
from mqcli.detectors.pyramids.base import AttentionLayer
from mqcli.detectors.pyramids.vanilla import VanillaPyramid


class NearestNeighbours(AttentionModule):
    """Finds the indices of each step's nearest valid steps in feature space, (batch, steps, k).

    In a window with fewer than `neighbour_count` valid steps, the nearest one is repeated.
    """

    def __init__(self, neighbour_count: int) -> None:
        super().__init__()
        self.neighbour_count = neighbour_count

    @torch.no_grad()
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # cdist subtracts dot products, whose float32 rounding would reorder the neighbours.
        x = x.float() if x.is_mps else x.double()
        distances = torch.cdist(x, x).masked_fill(~mask[:, None], torch.inf)
        nearest, indices = distances.topk(min(self.neighbour_count, x.shape[1]), largest=False)
        return indices.where(nearest.isfinite(), indices[..., :1])

    def get_attention_weights(self, *inputs: Tensor) -> Tensor:
        [indices] = self.forward(*inputs)
        step_count, neighbour_count = indices.shape
        return torch.zeros(step_count, step_count).scatter(1, indices.cpu(), 1 / neighbour_count)


class GraphLevel(nn.Module):
    """Sums a temporal and an edge convolution, then halves the step count if `downsample`."""

    def __init__(self, dim: int, neighbour_count: int, *, downsample: bool) -> None:
        super().__init__()
        self.conv = MaskedConv(dim, dim)
        self.neighbours = NearestNeighbours(neighbour_count)
        self.edge = nn.Linear(2 * dim, dim)
        self.downsample = downsample

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        batch_size, step_count, dim = x.shape
        # An edge is linear in its two nodes, so each step is projected once and not once per edge.
        neighbour_weight, self_weight = self.edge.weight.chunk(2, dim=1)
        batch_offsets = step_count * torch.arange(batch_size, device=x.device)[:, None, None]
        indices = self.neighbours(x, mask) + batch_offsets
        messages = F.linear(x, neighbour_weight).flatten(0, 1).index_select(0, indices.flatten())
        aggregated = messages.view(batch_size, step_count, -1, dim).max(2).values
        output = self.conv(x, mask) + aggregated + F.linear(x, self_weight, self.edge.bias)
        return apply_max_pool(output, mask, kernel_size=2) if self.downsample else output


class XgpnPyramid(VanillaPyramid):
    """The vanilla pyramid with a `GraphLevel` on each level of the encoder."""

    setting_names = (*VanillaPyramid.setting_names, "neighbours")

    def build_encoder_level(self, spec: ModelSpec, level: int) -> nn.Module:
        return GraphLevel(spec.width, spec.neighbours, downsample=level > 0)

    def list_attention_layers(self) -> list[AttentionLayer]:
        return self._find_encoder_layers("neighbours", NearestNeighbours)
