"""`mq import`: conversion of another codebase's checkpoint to an mq weights file."""

import logging
from dataclasses import replace
from pathlib import Path

from mqcli.annotations.class_lists import EGO4D_CLASSES, read_classes
from mqcli.backbones.registry import SLOWFAST, is_ego4d_compatible, resolve_requested_config
from mqcli.detectors.config import WEIGHTS_FORMAT, ModelSpec
from mqcli.detectors.converters.checkpoint import read_checkpoint
from mqcli.detectors.presets import Settings
from mqcli.detectors.settings import normalize_setting_names, validate_settings
from mqcli.detectors.weights import build_detector, save_detector
from mqcli.errors import FileError
from mqcli.features.config import FeatureConfig
from mqcli.outputs.guard import OutputGuard
from mqcli.utils.filesystem import PathName


def import_checkpoint(
    checkpoint: PathName,
    output: PathName,
    *,
    classes: PathName | None = None,
    step_seconds: float | None = None,
    heads: int | None = None,
    block_steps: int | None = None,
    settings: Settings | None = None,
    force: bool = False,
) -> ModelSpec:
    """Convert `checkpoint` without running code from it, and return the spec that was written.

    Args:
        checkpoint: A checkpoint of ActionFormer, Ego4D's baseline or the thesis's ReMoT.
        output: The .safetensors file to write.
        classes: A file of class names. The default is Ego4D's.
        step_seconds: The time between feature vectors. The default is Ego4D's.
        heads: Short for `settings={"heads": heads}`.
        block_steps: Short for `settings={"block_steps": block_steps}`.
        settings: Values for the `ModelSpec` fields that the checkpoint does not record.
        force: Whether to replace a file that mq did not write, or that is edited or read-only.

    Raises:
        FileError: a file is unreadable, the format is unsupported, or the class counts differ.
        UsageError: `output`, `step_seconds` or a setting is invalid, or `output` requires `force`.
    """
    ego4d_config = SLOWFAST.feature_config
    feature_config = resolve_requested_config(None, step_seconds)
    feature_config = feature_config or FeatureConfig.from_step(ego4d_config.step_seconds)
    class_names = read_classes(Path(classes or EGO4D_CLASSES))
    checkpoint_path, output_path = Path(checkpoint), Path(output)
    guard = OutputGuard([checkpoint, classes], force=force)
    guard.validate_safetensors(output_path, WEIGHTS_FORMAT)

    format_name, (spec, state_dict, assumed_settings) = read_checkpoint(checkpoint_path)
    if len(spec.classes) != len(class_names):
        cause = f"it has {len(spec.classes)} classes, but the class list has {len(class_names)}"
        raise FileError(checkpoint_path, f"{cause}; pass --classes with one name per class")
    shortcuts = {"heads": heads, "block_steps": block_steps}
    overrides: dict[str, object] = {name: value for name, value in shortcuts.items() if value}
    overrides |= normalize_setting_names(settings or {})
    assumed_settings |= validate_settings(
        overrides, [ModelSpec], assumed_settings, "this checkpoint"
    )
    if is_ego4d_compatible(spec.input_dim, feature_config):
        feature_config = ego4d_config
    spec = replace(
        spec, classes=tuple(class_names), feature_config=feature_config, **assumed_settings
    )

    detector = build_detector(spec, state_dict, checkpoint_path)
    save_detector(detector, output_path, {"imported_from": format_name})
    if assumed_settings:
        logging.getLogger(__name__).info(
            "a checkpoint of %s does not record these settings, which --set overrides: %s",
            format_name,
            ", ".join(f"{name}={value}" for name, value in assumed_settings.items()),
        )
    return spec
