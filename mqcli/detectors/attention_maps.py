"""The attention weights that a detector's layers give to each step, for one segment."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mqcli.detectors.model import Detector
from mqcli.detectors.pyramids.base import AttentionLayer
from mqcli.errors import UsageError
from mqcli.moments.moments import compute_intersection, compute_tiou
from mqcli.runtime.memory import wrap_oom_errors
from mqcli.utils.arrays import FloatArray


class LayerWeights(NamedTuple):
    """The mean attention weights of the layers that have one name and pyramid level."""

    name: str
    level: int
    weights: FloatArray  # (steps,); the sum is below 1 if the layer attends to zero padding


@wrap_oom_errors()
@torch.inference_mode()
def compute_attention_weights(
    detector: Detector, features: FloatArray, segment: FloatArray, label: int
) -> list[LayerWeights]:
    """Return each layer's attention from `segment` to the steps, averaged over attention heads.

    `features` is one window, (steps, input_dim), and `segment` is (1, 2), in its steps. Layers
    whose queries are proposals use the one with the highest tIoU; the score of `label` breaks ties.

    Raises:
        UsageError: `detector` has no attention layer.
    """
    layers = detector.list_attention_layers()
    if not layers:
        raise UsageError(f"a {detector.spec.pyramid} detector has no attention layers")
    step_count = len(features)
    segment = segment.clip(0, step_count)
    with _record_inputs(layers) as inputs:
        proposals = detector.predict([features]).to_proposals()
    tious = compute_tiou(segment, proposals.segments[0].cpu().numpy().clip(0, step_count))[0]
    proposal_index = np.lexsort([proposals.scores[0, :, label].cpu().numpy(), tious.round(2)])[-1]

    groups: dict[tuple[str, int], list[FloatArray]] = defaultdict(list)
    for layer in layers:
        stride = 2**layer.level
        matrix = layer.module.get_attention_weights(*inputs[layer.module]).float().cpu().numpy()
        if layer.has_proposal_queries:
            key_weights = matrix[proposal_index]
        else:
            query_spans = stride * (np.arange(len(matrix))[:, None] + np.array([0.0, 1.0]))
            overlaps = compute_intersection(segment, query_spans)[0]
            key_weights = np.average(matrix, 0, weights=overlaps)
        # A key's weight is divided equally among the input steps that it covers.
        key_indices = np.arange(step_count) // stride
        step_weights = key_weights[key_indices] / np.bincount(key_indices)[key_indices]
        groups[layer.name, layer.level].append(step_weights)
    return [LayerWeights(name, level, np.mean(group, 0)) for (name, level), group in groups.items()]


@contextmanager
def _record_inputs(layers: list[AttentionLayer]) -> Generator[dict[nn.Module, tuple[Tensor, ...]]]:
    inputs: dict[nn.Module, tuple[Tensor, ...]] = {}
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.module.register_forward_pre_hook(inputs.__setitem__))
        yield inputs
