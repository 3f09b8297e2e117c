"""Converters for checkpoints of Ego4D's VSGN baseline, and of the thesis's fork of it."""

import re
from dataclasses import replace

import torch

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.converters.state_dict import (
    ConvertedCheckpoint,
    RenameRules,
    StateDict,
    count_keys,
    rename_keys,
)

_REMOT_RULES: RenameRules = [
    (r"^trans\.embC\.0", "pyramid.embedding"),
    (r"^trans\.encoder\.convs\.(\d+)\.0", r"pyramid.down.\1"),
    (r"^trans\.(encoder|decoder)\.blks\.Level", r"pyramid.\1."),
    (r"^trans\.decoder\.attention", "pyramid.top_attention"),
    (r"^trans\.decoder\.addnorm\.ln", "pyramid.top_attention.norm"),
    (r"(encoder\.\d+)\.addnorm1\.ln", r"\1.attention.norm"),
    (r"(encoder\.\d+)\.addnorm2\.ln", r"\1.mlp.norm"),
    (r"addnorm1\.ln", "encoder_cross_attention.norm"),
    (r"addnorm2\.ln", "decoder_cross_attention.norm"),
    (r"addnorm3\.ln", "mlp.norm"),
    (r"attention1", "encoder_cross_attention"),
    (r"attention2", "decoder_cross_attention"),
    (r"deconv\.0", "up"),
    (r"W_q", "query"),
    (r"W_k", "key"),
    (r"W_v", "value"),
    (r"W_o", "out"),
    (r"ffn\.dense1", "mlp.fc1"),
    (r"ffn\.dense2", "mlp.fc2"),
]
_BASELINE_RULES: RenameRules = [
    (r"^xGPN\.conv0\.0", "pyramid.embedding"),
    (r"^xGPN\.levels_dec\.(\d+)\.0", r"pyramid.decoder.up.\1"),
    (r"^xGPN\.levels1\.(\d+)\.0", r"pyramid.decoder.fuse.\1"),
    (r"^xGPN\.levels2\.(\d+)\.0", r"pyramid.decoder.skip.\1"),
    (r"^xGPN\.levels_enc\.(\d+)(\.0)?", r"pyramid.encoder.\1"),
    (r"tconv1", "conv"),
    (r"nconv1\.mlp", "edge"),
]


def _rename_tower_layer(match: re.Match[str]) -> str:
    """The source tower is a flat sequence of (convolution, norm, ReLU) triples."""
    layer, offset = divmod(int(match[1]), 3)
    return f"{'norms' if offset else 'convs'}.{layer}"


_HEAD_RULES: RenameRules = [
    (r"^head_dec\.cls_", "head.classify."),
    (r"^head_dec\.bbox_", "head.locate."),
    (r"\.(logits|pred)\.", ".predict."),
    (r"tower\.(\d+)", _rename_tower_layer),
    (r"^bd_adjust\.(start|end)_conv", r"head.adjust.\1"),
    (r"^head_startness", "head.curves.0"),
    (r"^head_endness", "head.curves.1"),
    (r"^head_actionness", "head.curves.2"),
    (r"^(head\.(adjust|curves)\.\w+)\.0", r"\1.conv"),
    (r"^(head\.(adjust|curves)\.\w+)\.2", r"\1.predict"),
]


def convert_remot(state_dict: StateDict) -> ConvertedCheckpoint:
    """Convert the `state_dict` of the thesis's ReMoT, and infer the spec from its shapes."""
    spec, tensors = _convert_anchor_head(rename_keys(state_dict, _REMOT_RULES))
    level_count = count_keys(tensors, r"pyramid\.encoder\.\d+\.mlp\.fc1\.bias")
    mlp_dim = len(tensors["pyramid.encoder.0.mlp.fc1.weight"])
    # Unlike the baseline, the thesis's code passes the step before a start to the first two taps.
    before, at, after = tensors["head.adjust.start.conv.weight"].unbind(2)
    taps = [before + at, torch.zeros_like(at), after]
    tensors["head.adjust.start.conv.weight"] = torch.stack(taps, dim=2)
    unused_prefix = f"pyramid.down.{level_count - 1}."  # it would downsample the coarsest level
    return ConvertedCheckpoint(
        replace(spec, levels=level_count, mlp_width=mlp_dim),
        {key: tensor for key, tensor in tensors.items() if not key.startswith(unused_prefix)},
        {"heads": 8, "block_steps": 32},
    )


def convert_baseline(state_dict: StateDict) -> ConvertedCheckpoint:
    """Convert the baseline's `state_dict`: to xGPN if it has edge convolutions, else to vanilla."""
    spec, tensors = _convert_anchor_head(rename_keys(state_dict, _BASELINE_RULES))
    spec = replace(spec, levels=count_keys(tensors, r"pyramid\.decoder\.fuse\.\d+\.bias"))
    if "pyramid.encoder.0.edge.weight" in tensors:
        return ConvertedCheckpoint(replace(spec, pyramid="xgpn"), tensors, {"neighbours": 12})
    return ConvertedCheckpoint(replace(spec, pyramid="vanilla"), tensors, {})


def _convert_anchor_head(state_dict: StateDict) -> tuple[ModelSpec, StateDict]:
    tensors = rename_keys(state_dict, _HEAD_RULES)
    for key, tensor in tensors.items():
        if re.match(r"head\.(adjust|curves).*predict\.weight", key):
            tensors[key] = tensor[..., 0]  # a convolution of size 1 becomes a linear layer
    dim, input_dim, _ = tensors["pyramid.embedding.weight"].shape
    logit_count = len(tensors["head.classify.predict.bias"]) // len(ModelSpec.anchor_strides)
    spec = ModelSpec(
        input_dim=input_dim,
        classes=("",) * (logit_count - 1),  # without the background class
        width=dim,
        tower_layers=count_keys(tensors, r"head\.classify\.convs\.\d+\.bias"),
        zero_pad_clips=True,
    )
    return spec, tensors
