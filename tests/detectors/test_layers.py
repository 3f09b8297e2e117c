"""The dropout, kernels and precision that detector layers run with."""

import pytest
import torch

from mqcli.detectors.layers import Linear
from mqcli.runtime.devices import HAS_ONEDNN, select_detector_dtype
from mqcli.runtime.dropout import Dropout


@pytest.mark.parametrize("probability", [0.001, 0.1, 0.5])
def test_dropout_matches_probability_and_preserves_mean(probability):
    torch.manual_seed(0)
    output = Dropout(probability)(torch.ones(999, 333).T)
    assert (output == 0).float().mean() == pytest.approx(probability, abs=0.004)
    assert output.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("precision", "parameter_count", "is_imported", "expected"),
    [
        ("", 10**6, False, torch.float32),
        ("", 10**7, False, torch.bfloat16),
        ("", 10**7, True, torch.float32),
        ("half", 10**6, True, torch.bfloat16),
        ("Full", 10**7, False, torch.float32),
    ],
)
def test_select_detector_dtype_on_cpu(
    monkeypatch, precision, parameter_count, is_imported, expected
):
    monkeypatch.setattr("mqcli.runtime.devices.HAS_BFLOAT16", True)
    monkeypatch.setenv("MQ_PRECISION", precision)
    device = torch.device("cpu")
    assert select_detector_dtype(device, parameter_count, is_imported=is_imported) == expected


@pytest.mark.skipif(not HAS_ONEDNN, reason="oneDNN is used on x86 only")
@torch.inference_mode()
def test_linear_on_onednn_accepts_non_contiguous_tensors(monkeypatch):
    monkeypatch.setattr("mqcli.runtime.kernels.HAS_AVX512", True)
    torch.manual_seed(0)
    layer, x = Linear(16, 5), torch.randn(2, 9, 16)[:, ::2]
    layer.weight = torch.nn.Parameter(torch.randn(16, 5).T)
    torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)
