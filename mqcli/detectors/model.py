"""`Detector`, and the registries of the pyramids and heads that it combines."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.heads.anchor_based import AnchorHead
from mqcli.detectors.heads.anchor_free import PointHead
from mqcli.detectors.heads.base import BaseHead, HeadInputs, Prediction
from mqcli.detectors.heads.query_based import QueryHead
from mqcli.detectors.layers import Linear, MaskedConv, MaskedConvTranspose
from mqcli.detectors.pyramids.actionformer import ActionFormerPyramid
from mqcli.detectors.pyramids.base import AttentionLayer, BasePyramid
from mqcli.detectors.pyramids.remot import RemotPyramid
from mqcli.detectors.pyramids.rtd_net import RtdNetPyramid
from mqcli.detectors.pyramids.vanilla import VanillaPyramid
from mqcli.detectors.pyramids.vit_plus import VitPlusPyramid
from mqcli.detectors.pyramids.xgpn import XgpnPyramid
from mqcli.detectors.sequence_model import SequenceModel
from mqcli.detectors.text_prior import TextPrior
from mqcli.features.differences import compute_temporal_differences
from mqcli.runtime.devices import copy_to_device, select_detector_dtype
from mqcli.runtime.memory import wrap_oom_errors
from mqcli.utils.arrays import FloatArray
from mqcli.utils.serialization import Arrays

# The keys of both registries are stored in weights files.
PYRAMIDS: dict[str, type[BasePyramid]] = {
    "remot": RemotPyramid,
    "vanilla": VanillaPyramid,
    "xgpn": XgpnPyramid,
    "vit_plus": VitPlusPyramid,
    "actionformer": ActionFormerPyramid,
    "boundary_attentive": RtdNetPyramid,
}
HEADS: dict[str, type[BaseHead]] = {
    "anchors": AnchorHead,
    "anchor-free": PointHead,
    "queries": QueryHead,
}
_COMMON_SETTINGS = (
    "width",
    "head",
    "decoding",
    "clip_steps",
    "clip_overlap",
    "standardises",
    "pooling_steps",
    "centering_steps",
    "sequence_model",
)
# Without a gain, hundreds of feature channels would outweigh the few difference channels.
_TEMPORAL_DIFFERENCE_GAIN = 10.0


def list_settings(pyramid: str, head: str) -> set[str]:
    """Return the `ModelSpec` fields that `--set` can change for `pyramid` and `head`."""
    return {*_COMMON_SETTINGS, *PYRAMIDS[pyramid].setting_names, *HEADS[head].setting_names}


class ArrayBuffers(nn.Module):
    """The parameters of a NumPy model as buffers, so that they are saved with the network."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__()
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def get_arrays(self) -> Arrays:
        """Return the parameters by name."""
        return {name: buffer.cpu().numpy() for name, buffer in self.named_buffers()}

    def set_arrays(self, arrays: Arrays) -> None:
        """Replace all parameters."""
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


class Detector(nn.Module):
    """A feature pyramid and a detection head, built from `spec`.

    Raises:
        ValueError: the sizes in `spec` are inconsistent.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.dtype = torch.float32  # of matrix products; times and scores are always float32
        self.pyramid = PYRAMIDS[spec.pyramid](spec)
        self.head = HEADS[spec.head](spec)
        if spec.standardises:
            self.input_mean = nn.Buffer(torch.zeros(spec.input_dim))
            self.input_deviation = nn.Buffer(torch.ones(()))
        shape = spec.input_dim, len(spec.classes)
        self.sequence = ArrayBuffers(
            SequenceModel.get_shapes(*shape) if spec.sequence_model else {}
        )
        self.text = ArrayBuffers(TextPrior.get_shapes(*shape) if spec.use_text_prior else {})

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def move_to_device(self, device: torch.device, *, is_imported: bool = False) -> Self:
        """Move to `device`, and select `dtype` from it, the parameter count and `is_imported`."""
        parameter_count = sum(parameter.numel() for parameter in self.parameters())
        self.dtype = select_detector_dtype(device, parameter_count, is_imported=is_imported)
        with wrap_oom_errors():
            return self.to(device)

    def prepare_for_inference(self) -> Self:
        """Freeze the weights, cast them to `dtype` and convert them for the fastest convolutions.

        The detector must not be trained or saved afterwards.
        """
        for layer in self.requires_grad_(False).modules():
            if isinstance(layer, Linear | MaskedConv | MaskedConvTranspose):
                layer.to(self.dtype)
            if isinstance(layer, MaskedConv | MaskedConvTranspose):
                layer.prepare_for_inference()
        return self.eval()

    def forward(self, inputs: Tensor, mask: Tensor) -> Prediction:
        # inputs: (batch, steps, pyramid_input_dim); mask: (batch, steps), true for valid steps
        features, differences = inputs.tensor_split([self.spec.input_dim], dim=2)
        normalized = features
        if self.spec.standardises:
            normalized = (features - self.input_mean) / self.input_deviation
        if self.spec.centering_steps:
            sums = (normalized * mask[..., None]).sum(1, keepdim=True)
            step_counts = mask.sum(1)[:, None, None]
            normalized = normalized - sums / (step_counts + self.spec.centering_steps)
        if self.spec.use_temporal_differences:
            normalized = torch.cat([normalized, _TEMPORAL_DIFFERENCE_GAIN * differences], dim=2)
        return self.head(self.pyramid(normalized, mask), HeadInputs(features, normalized))

    def predict(self, windows: Sequence[FloatArray], min_step_count: int = 0) -> Prediction:
        """Run on `windows`, (steps, input_dim) arrays of any lengths, as one padded batch.

        The batch is padded as if it also held a window of `min_step_count` steps.
        """
        spec, device = self.spec, self.device
        lengths = torch.tensor([len(window) for window in windows], device=device)
        step_count = self.get_padded_step_count(max(min_step_count, *map(len, windows)))
        inputs = torch.zeros(len(windows), step_count, spec.pyramid_input_dim, device=device)
        for padded, window in zip(inputs, windows, strict=True):
            if spec.use_temporal_differences:
                window = np.hstack([window, compute_temporal_differences(window)])
            copy_to_device(window, padded[: len(window)])
        mask = torch.arange(step_count, device=device) < lengths[:, None]
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self(inputs, mask | spec.zero_pad_clips)

    def get_padded_step_count(self, step_count: int) -> int:
        """Return the length that `predict` pads a window of `step_count` steps to."""
        spec = self.spec
        if spec.convolves_padding:  # one padded step on every level is equivalent to any number
            return min(step_count + 2 ** (spec.levels - 1), spec.clip_steps)
        return spec.clip_steps if spec.zero_pad_clips else step_count

    def list_attention_layers(self) -> list[AttentionLayer]:
        """Return the attention layers of the pyramid and then of the head."""
        return self.pyramid.list_attention_layers() + self.head.list_attention_layers()
