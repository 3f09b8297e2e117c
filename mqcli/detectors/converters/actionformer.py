"""The converter for checkpoints of ActionFormer's code."""

import re

import torch

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.converters.state_dict import (
    ConvertedCheckpoint,
    RenameRules,
    StateDict,
    count_keys,
    rename_keys,
)
from mqcli.detectors.pyramids.actionformer import STEM_BLOCK_COUNT

_HEAD_COUNT_BY_DIM = {768: 12, 1024: 16}  # in the published Ego4D models; the others have 4
_QKV = ("query", "key", "value")
_RULES: RenameRules = [
    (r"^backbone\.embd\.(\d+)", r"pyramid.embedding.\1"),
    (r"^backbone\.embd_norm\.(\d+)", r"pyramid.embedding.\1.norm"),
    (r"^backbone\.stem", "pyramid.blocks"),
    (
        r"^backbone\.branch\.(\d+)",
        lambda match: f"pyramid.blocks.{int(match[1]) + STEM_BLOCK_COUNT}",
    ),
    (r"attn\.(query|key|value)_conv", lambda match: f"qkv_convs.{_QKV.index(match[1])}"),
    (r"attn\.(query|key|value)_norm", lambda match: f"qkv_convs.{_QKV.index(match[1])}.norm"),
    (r"drop_path_attn", "attention_layer_scale"),
    (r"drop_path_mlp", "mlp_layer_scale"),
    (r"attn\.proj", "attention.out"),
    (r"attn\.", "attention."),
    (r"ln1", "attention_norm"),
    (r"ln2", "mlp_norm"),
    (r"mlp\.0", "mlp.fc1"),
    (r"mlp\.3", "mlp.fc2"),
    (r"^neck\.fpn_norms", "head.norms"),
    (r"^cls_head", "head.classify"),
    (r"^reg_head", "head.locate"),
    (r"\.(cls_head|offset_head)\.conv", ".predict"),
    (r"(classify|locate)\.head\.", r"\1.layers."),
    (r"(classify|locate)\.norm\.(\d+)", r"\1.layers.\2.norm"),
]


def convert_actionformer(state_dict: StateDict) -> ConvertedCheckpoint:
    """Convert ActionFormer's `state_dict`, and infer the spec from its shapes."""
    # Its norms and linear layers have singleton axes, to broadcast over (batch, dim, steps).
    tensors = {
        key: tensor if re.search(r"\.(conv|predict)\.", key) else tensor.squeeze()
        for key, tensor in rename_keys(state_dict, _RULES).items()
    }
    level_count = count_keys(tensors, r"head\.norms\.\d+\.weight")
    scales = [tensors.pop(f"head.locate.scale.{level}.scale") for level in range(level_count)]
    tensors["head.scales"] = torch.stack(scales)
    dim, input_dim, _ = tensors["pyramid.embedding.0.conv.weight"].shape

    # Each of several concatenated feature types has its own projection: one block-diagonal matrix.
    projection_count = count_keys(tensors, r"backbone\.proj.*bias")
    if prefixes := [f"backbone.proj.{index}.conv" for index in range(projection_count)]:
        weights = [tensors.pop(f"{prefix}.weight")[..., 0] for prefix in prefixes]
        biases = [tensors.pop(f"{prefix}.bias") for prefix in prefixes]
        tensors["pyramid.projection.weight"] = torch.block_diag(*weights)
        tensors["pyramid.projection.bias"] = torch.cat(biases)
        input_dim = tensors["pyramid.projection.weight"].shape[1]

    # A model that was trained without stochastic depth has no layer scales.
    for index in range(count_keys(tensors, r"pyramid\.blocks\.\d+\.mlp_norm\.bias")):
        for module in ("attention_layer_scale", "mlp_layer_scale"):
            tensors.setdefault(f"pyramid.blocks.{index}.{module}.scale", torch.ones(dim))

    spec = ModelSpec(
        input_dim=input_dim,
        classes=("",) * len(tensors["head.classify.predict.bias"]),
        width=dim,
        mlp_width=len(tensors["pyramid.blocks.0.mlp.fc1.bias"]),
        pyramid="actionformer",
        levels=level_count,
        head="anchor-free",
        tower_layers=count_keys(tensors, r"head\.classify\.layers\.\d+\.conv\.weight"),
        decoding="actionformer",
        convolves_padding=True,
        projects_input=projection_count > 0,
    )
    assumed_settings = {
        "heads": _HEAD_COUNT_BY_DIM.get(dim, 4),
        "block_steps": 9,
        "positions": "fixed",
        "clip_steps": 1024,
        "first_point_steps": 1.0,  # the centre of a backbone clip that is two steps long
    }
    return ConvertedCheckpoint(spec, tensors, assumed_settings)
