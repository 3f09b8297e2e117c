"""The models of `mq train --model`, as overrides of the `ModelSpec` and training defaults."""

from collections.abc import Mapping

Settings = Mapping[str, object]

# The overrides that `--set head=NAME` applies when it replaces the head of a model.
HEAD_SETTINGS: dict[str, Settings] = {
    "anchors": {"head": "anchors", "decoding": "nms"},
    "anchor-free": {
        "head": "anchor-free",
        "matching": "overlap",
        "linear_path": True,
        "probe": True,
        "decoding": "sharp",
    },
    "queries": {
        "head": "queries",
        "refines_segments": True,
        "decoding": "soft-nms",
        "clip_steps": 100,
        "clip_overlap": 0.5,
    },
}
_REMOT_PLUS = {
    **HEAD_SETTINGS["anchor-free"],
    "decoder": "none",
    "levels": 7,
    "is_adaptive": True,
    "sequence_model": True,
    "width": 192,
    "mlp_width": 384,
    "heads": 4,
    "tower_layers": 1,
    "dropout": 0.1,
    "mlp_dropout": 0.0,
    "learning_rate": 1e-3,
    "averaging": 0.1,
}
_ACTIONFORMER = {
    "pyramid": "actionformer",
    "head": "anchor-free",
    "decoding": "actionformer",
    "width": 512,
    "heads": 4,
    "levels": 7,
    "block_steps": 9,
    "positions": "fixed",
    "tower_layers": 2,
    "dropout": 0.1,
}
_RTD_NET = {
    **HEAD_SETTINGS["queries"],
    "pyramid": "boundary_attentive",
    "levels": 1,
    "width": 512,
    "embedding": "linear",
    "activation": "relu",
    "dropout": 0.1,
}

MODELS: dict[str, Settings] = {
    "remot-plus": _REMOT_PLUS,
    "remot-small": {},
    "remot-large": {"width": 512, "mlp_width": 4096},
    "vanilla": {"pyramid": "vanilla", "levels": 5},
    "xgpn": {"pyramid": "xgpn", "levels": 5},
    "vit-plus": {"pyramid": "vit_plus", "positions": "learned", "dropout": 0.1},
    "actionformer": _ACTIONFORMER,
    "rtd-net": _RTD_NET,
}
DEFAULT_MODEL = "remot-plus"
