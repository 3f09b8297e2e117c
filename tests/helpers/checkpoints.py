"""State dicts with the keys and shapes of other codebases' checkpoints, and random values."""

import numpy as np
import torch

HIDDEN_DIM, MLP_DIM, LEVEL_COUNT = 32, 48, 3


class TensorShapes(dict):
    """Maps state dict keys to shapes."""

    def add_layer(self, name, *shape):
        self.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def add_actionformer_norm(self, name):
        self.update({f"{name}.{part}": (1, HIDDEN_DIM, 1) for part in ("weight", "bias")})

    def make_state_dict(self, scale):
        rng = np.random.RandomState(0)  # NumPy guarantees that its stream never changes
        return {
            f"module.{name}": torch.tensor(scale * rng.standard_normal(self[name])).float()
            for name in sorted(self)
        }


def _make_anchor_head_shapes(class_count):
    shapes = TensorShapes()
    for tower in ("cls", "bbox"):
        for index in range(4):
            shapes.add_layer(f"head_dec.{tower}_tower.{3 * index}", HIDDEN_DIM, HIDDEN_DIM, 3)
            shapes.add_layer(f"head_dec.{tower}_tower.{3 * index + 1}", HIDDEN_DIM)
    shapes.add_layer("head_dec.cls_logits", 2 * (class_count + 1), HIDDEN_DIM, 3)
    shapes.add_layer("head_dec.bbox_pred", 4, HIDDEN_DIM, 3)
    curves = [f"head_{name}ness" for name in ("action", "start", "end")]
    for head in ("bd_adjust.start_conv", "bd_adjust.end_conv", *curves):
        shapes.add_layer(f"{head}.0", HIDDEN_DIM, HIDDEN_DIM, 3)
        shapes.add_layer(f"{head}.2", 1, HIDDEN_DIM, 1)
    return shapes


def make_remot_state_dict(input_dim, class_count):
    shapes = _make_anchor_head_shapes(class_count)

    def add_block(name, attentions, norms, has_mlp=True):
        for attention in attentions:
            for projection in "qkvo":
                shapes[f"{name}.{attention}.W_{projection}.weight"] = HIDDEN_DIM, HIDDEN_DIM
        for norm in norms:
            shapes.add_layer(f"{name}.addnorm{norm}.ln", HIDDEN_DIM)
        if has_mlp:
            shapes.add_layer(f"{name}.ffn.dense1", MLP_DIM, HIDDEN_DIM)
            shapes.add_layer(f"{name}.ffn.dense2", HIDDEN_DIM, MLP_DIM)

    shapes.add_layer("trans.embC.0", HIDDEN_DIM, input_dim, 3)
    add_block("trans.decoder", ["attention"], [""], has_mlp=False)
    for index in range(LEVEL_COUNT):
        add_block(f"trans.encoder.blks.Level{index}", ["attention"], "12")
        shapes.add_layer(f"trans.encoder.convs.{index}.0", HIDDEN_DIM, HIDDEN_DIM, 3)
    for index in range(LEVEL_COUNT - 1):
        add_block(f"trans.decoder.blks.Level{index}", ["attention1", "attention2"], "123")
        shapes.add_layer(f"trans.decoder.blks.Level{index}.deconv.0", HIDDEN_DIM, HIDDEN_DIM, 3)
    return shapes.make_state_dict(0.1)


def make_baseline_state_dict(input_dim, class_count, has_graph):
    shapes = _make_anchor_head_shapes(class_count)
    shapes.add_layer("xGPN.conv0.0", HIDDEN_DIM, input_dim, 3)
    for index in range(LEVEL_COUNT):
        shapes.add_layer(f"xGPN.levels1.{index}.0", HIDDEN_DIM, HIDDEN_DIM, 3)
        shapes.add_layer(
            f"xGPN.levels_enc.{index}.{'tconv1' if has_graph else 0}", HIDDEN_DIM, HIDDEN_DIM, 3
        )
        if has_graph:
            shapes.add_layer(f"xGPN.levels_enc.{index}.nconv1.mlp", HIDDEN_DIM, 2 * HIDDEN_DIM)
    for index in range(LEVEL_COUNT - 1):
        shapes.add_layer(f"xGPN.levels2.{index}.0", HIDDEN_DIM, HIDDEN_DIM, 3)
        shapes.add_layer(f"xGPN.levels_dec.{index}.0", HIDDEN_DIM, HIDDEN_DIM, 3)
    return shapes.make_state_dict(0.12)


def make_actionformer_state_dict(input_dims, class_count):
    shapes, has_projection = TensorShapes(), len(input_dims) > 1
    for index, dim in enumerate(input_dims * has_projection):
        shapes.add_layer(f"backbone.proj.{index}.conv", HIDDEN_DIM // len(input_dims), dim, 1)
    for index, dim in enumerate([HIDDEN_DIM if has_projection else input_dims[0], HIDDEN_DIM]):
        shapes[f"backbone.embd.{index}.conv.weight"] = HIDDEN_DIM, dim, 3
        shapes.add_actionformer_norm(f"backbone.embd_norm.{index}")
        for head in ("cls_head", "reg_head"):
            shapes[f"{head}.head.{index}.conv.weight"] = HIDDEN_DIM, HIDDEN_DIM, 3
            shapes.add_actionformer_norm(f"{head}.norm.{index}")
    for part in ("stem.0", "stem.1", *(f"branch.{index}" for index in range(LEVEL_COUNT - 1))):
        block = f"backbone.{part}"
        for name in ("query", "key", "value"):
            shapes[f"{block}.attn.{name}_conv.conv.weight"] = HIDDEN_DIM, 1, 3
            shapes.add_actionformer_norm(f"{block}.attn.{name}_norm")
            shapes.add_layer(f"{block}.attn.{name}", HIDDEN_DIM, HIDDEN_DIM, 1)
        shapes.add_layer(f"{block}.attn.proj", HIDDEN_DIM, HIDDEN_DIM, 1)
        shapes.add_layer(f"{block}.mlp.0", 4 * HIDDEN_DIM, HIDDEN_DIM, 1)
        shapes.add_layer(f"{block}.mlp.3", HIDDEN_DIM, 4 * HIDDEN_DIM, 1)
        for norm, branch in [("ln1", "attn"), ("ln2", "mlp")]:
            shapes.add_actionformer_norm(f"{block}.{norm}")
            shapes[f"{block}.drop_path_{branch}.scale"] = 1, HIDDEN_DIM, 1
    for index in range(LEVEL_COUNT):
        shapes.add_actionformer_norm(f"neck.fpn_norms.{index}")
        shapes[f"reg_head.scale.{index}.scale"] = ()
    shapes.add_layer("cls_head.cls_head.conv", class_count, HIDDEN_DIM, 3)
    shapes.add_layer("reg_head.offset_head.conv", 2, HIDDEN_DIM, 3)
    state_dict = shapes.make_state_dict(0.3)
    # Positive scales and offsets give the segments a nonzero length.
    shifted_keys = [key for key in state_dict if key.endswith(("scale", "offset_head.conv.bias"))]
    return state_dict | {key: state_dict[key] + 3 for key in shifted_keys}


def make_sinusoidal_features(step_count, dim):
    """Return deterministic (step_count, dim) features that do not repeat."""
    return np.sin(np.arange(step_count * dim).reshape(step_count, dim) ** 1.5).astype(np.float32)
