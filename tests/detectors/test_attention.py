import torch
from hypothesis import given
from hypothesis import strategies as st

from mqcli.detectors.attention import DotProductAttention, SlidingWindowAttention


@given(st.integers(1, 80), st.integers(0, 40))
def test_sliding_window_attention_equals_band_masked_attention(step_count, radius):
    query, key, value = torch.randn(3, 1, step_count, 8, generator=torch.manual_seed(0))
    band_mask = (torch.arange(step_count)[:, None] - torch.arange(step_count)).abs() <= radius
    weights = (query @ key.mT / 8**0.5).masked_fill(~band_mask, -torch.inf).softmax(2)
    layer = SlidingWindowAttention(head_count=1, radius=radius)
    inputs = query, key, value, torch.ones(1, step_count, dtype=torch.bool)
    torch.testing.assert_close(layer(*inputs), weights @ value)
    torch.testing.assert_close(layer.get_attention_weights(*inputs), weights[0])


def test_attention_with_negligible_dropout_equals_fused_attention():
    torch.manual_seed(0)
    inputs = (*torch.randn(3, 2, 9, 8), torch.arange(9) < torch.tensor([[9], [4]]))
    layer = DotProductAttention(head_count=2, dropout=1e-9)
    torch.testing.assert_close(layer.train()(*inputs), layer.eval()(*inputs))
