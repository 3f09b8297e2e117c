"""The fallbacks for private torch functions that a release of torch has removed."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from mqcli.runtime.devices import should_use_int8
from mqcli.runtime.kernels import linear
from mqcli.runtime.torch_internals import CpuFeatures, detect_cpu_features

CPU = torch.device("cpu")
# Each probe of `torch.cpu`, and the features that depend on it.
PROBE_FEATURES = {
    "_is_avx2_supported": set(CpuFeatures._fields),
    "_is_avx512_supported": {"avx512"},
    "_is_vnni_supported": {"vnni"},
    "_is_avx512_bf16_supported": {"bfloat16", "amx"},
    "_is_amx_tile_supported": {"amx"},
}
OPERATORS = {
    "mkldnn": ("_is_mkldnn_bf16_supported", "_linear_pointwise"),
    "onednn": ("qlinear_prepack", "qlinear_pointwise"),
}

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def operators(monkeypatch):
    """`torch.ops` with plain namespaces, because torch's own restore a deleted operator."""
    for namespace, names in OPERATORS.items():
        originals = {name: getattr(getattr(torch.ops, namespace), name) for name in names}
        monkeypatch.setattr(torch.ops, namespace, SimpleNamespace(**originals))
    return torch.ops


@pytest.fixture
def simulate_all_features(monkeypatch, operators):
    for probe in PROBE_FEATURES:
        monkeypatch.setattr(torch.cpu, probe, lambda: True)  # fails if torch has removed it
    operators.mkldnn._is_mkldnn_bf16_supported = lambda: True
    assert all(detect_cpu_features())


def get_absent_features():
    return {name for name, is_present in detect_cpu_features()._asdict().items() if not is_present}


@pytest.mark.usefixtures("simulate_all_features")
@pytest.mark.parametrize("probe", PROBE_FEATURES)
def test_detect_cpu_features_without_probe_reports_feature_absent(monkeypatch, probe):
    monkeypatch.delattr(torch.cpu, probe)
    assert get_absent_features() == PROBE_FEATURES[probe]


@pytest.mark.usefixtures("simulate_all_features")
def test_detect_cpu_features_without_onednn_probe_reports_no_bfloat16(operators):
    del operators.mkldnn._is_mkldnn_bf16_supported
    assert get_absent_features() == {"bfloat16", "amx"}


@torch.inference_mode()
def test_linear_without_onednn_operator_uses_public_operator(monkeypatch, operators):
    monkeypatch.setattr("mqcli.runtime.kernels.HAS_AVX512", True)
    x, weight, bias = torch.randn(9, 16), torch.randn(5, 16), torch.randn(5)
    operators.mkldnn._linear_pointwise = lambda *_: "oneDNN"
    assert linear(x, weight, bias) == "oneDNN"
    del operators.mkldnn._linear_pointwise
    assert torch.equal(linear(x, weight, bias), F.linear(x, weight, bias))


@pytest.mark.parametrize("name", OPERATORS["onednn"])
def test_should_use_int8_is_false_without_operator(monkeypatch, operators, name):
    monkeypatch.setattr("mqcli.runtime.devices.HAS_ONEDNN", True)
    monkeypatch.setattr("mqcli.runtime.devices.HAS_AMX", False)
    assert should_use_int8(CPU)
    delattr(operators.onednn, name)
    assert not should_use_int8(CPU)
