"""`resolve_device` with simulated GPUs and builds of torch."""

import warnings

import pytest
import torch

from mqcli.errors import MqError, UsageError
from mqcli.runtime.devices import resolve_device

NO_KERNEL_MESSAGE = "CUDA error: no kernel image is available for execution on the device\nDetails"


@pytest.fixture
def simulate_gpu(monkeypatch):
    """A function that adds a CUDA GPU whose kernels raise `error`, if it is given."""

    def add_gpu(error=None):
        def create_ones(size, device):
            if error:
                warnings.warn("Found GPU0 which is of compute capability 6.1", stacklevel=1)
                raise error
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch, "ones", create_ones)

    return add_gpu


def test_auto_selects_usable_gpu(simulate_gpu):
    simulate_gpu()
    assert resolve_device("auto").type == "cuda"


def test_gpu_without_kernels_is_skipped_by_auto_and_rejected_by_name(simulate_gpu, caplog, recwarn):
    simulate_gpu(torch.AcceleratorError(NO_KERNEL_MESSAGE))
    assert resolve_device("auto").type == "cpu"
    [message] = caplog.messages
    assert message.startswith(f"using the CPU: torch {torch.__version__} cannot use the GPU")
    assert "\n" not in message
    assert not recwarn
    with pytest.raises(UsageError, match=r"^--device cuda: .*no kernel image.*install a build"):
        resolve_device("cuda")


def test_full_gpu_raises_oom_error(simulate_gpu):
    simulate_gpu(torch.AcceleratorError("CUDA error: out of memory"))
    with pytest.raises(MqError, match=r"^the GPU is out of memory"):
        resolve_device("auto")


@pytest.mark.parametrize(
    ("cuda_version", "expected"), [(None, "is a build without CUDA"), ("13.2", "has 0 CUDA GPUs")]
)
def test_missing_gpu_error_distinguishes_cpu_only_build(monkeypatch, cuda_version, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    with pytest.raises(UsageError, match=expected):
        resolve_device("cuda")
