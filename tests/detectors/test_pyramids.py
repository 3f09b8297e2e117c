import torch

from mqcli.detectors.config import AttentionConfig, MlpConfig
from mqcli.detectors.pyramids.remot import EncoderLevel
from mqcli.detectors.pyramids.xgpn import GraphLevel


@torch.no_grad()
def test_remot_encoder_equals_full_attention_within_each_block():
    torch.manual_seed(0)
    attention, mlp = AttentionConfig(32, 2, dropout=0.0), MlpConfig(32, 32, "gelu", dropout=0.0)
    level = EncoderLevel(attention, mlp, block_steps=8)
    x, mask = torch.randn(1, 21, 32), torch.ones(1, 21, dtype=torch.bool)
    blocks = zip(x.split(8, 1), mask.split(8, 1), strict=True)
    outputs = [level.attention(block, block, block_mask) for block, block_mask in blocks]
    torch.testing.assert_close(level(x, mask), level.mlp(torch.cat(outputs, 1)))


@torch.no_grad()
def test_xgpn_edge_convolution_is_maximum_over_nearest_neighbours():
    torch.manual_seed(0)
    level = GraphLevel(32, neighbour_count=3, downsample=False)
    x, mask = torch.randn(1, 9, 32), torch.ones(1, 9, dtype=torch.bool)
    edge_outputs = level(x, mask) - level.conv(x, mask)
    for step, actual in zip(x[0], edge_outputs[0], strict=True):
        neighbours = sorted(x[0], key=step.dist)[:3]
        edges = [level.edge(torch.cat([neighbour, step])) for neighbour in neighbours]
        torch.testing.assert_close(actual, torch.stack(edges).amax(0))
