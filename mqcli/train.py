"""The Python API of `mq train`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mqcli.annotations.ground_truth import AnnotationFiles, list_annotation_files
from mqcli.backbones.registry import resolve_requested_config
from mqcli.detectors.config import WEIGHTS_FORMAT
from mqcli.detectors.presets import Settings
from mqcli.detectors.weights import save_detector
from mqcli.errors import FileError, UsageError
from mqcli.extraction.loader import FeatureLoader
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.layouts import LAYOUTS
from mqcli.features.sources import Inputs
from mqcli.outputs.guard import OutputGuard
from mqcli.training.adaptation import adapt_options
from mqcli.training.auto_config import (
    get_default_window_steps,
    resolve_decoding,
    resolve_model_spec,
    resolve_training_config,
)
from mqcli.training.checkpoint import get_checkpoint_path
from mqcli.training.config import TRAINING_SETTING_NAMES
from mqcli.training.dataset import build_dataset
from mqcli.training.feature_requirements import infer_feature_requirements
from mqcli.training.fit import fit_detector
from mqcli.training.open_vocabulary import enable_open_vocabulary
from mqcli.training.options import parse_training_options
from mqcli.training.splits import select_splits
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import PathName
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.utils.text import get_choice
from mqcli.video.decoder import DEFAULT_DECODER

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """A summary of a finished run."""

    classes: tuple[str, ...]
    epoch: int  # whose weights were saved
    validation_map: float | None  # in percent; None without validation videos
    errors: list[FileError]  # of annotated videos that were missing or corrupt


def train(
    inputs: Inputs,
    annotations: AnnotationFiles,
    output: PathName,
    *,
    model: str | None = None,
    settings: Settings | None = None,
    schedule: str = "default",
    epochs: int | None = None,
    subset: str | None = None,
    seed: int = 0,
    step_seconds: float | None = None,
    layout: str | None = None,
    backbone: str | None = None,
    backbone_weights: PathName | None = None,
    quality: str | None = None,
    decoder: str = DEFAULT_DECODER,
    device: str = "auto",
    force: bool = False,
    progress: Progress = ignore_progress,
) -> TrainingResult:
    """Train a detector and save its best epoch. The same call resumes an interrupted run.

    Args:
        inputs: Videos, feature files, or directories of them.
        annotations: One or more files, in any layout of `read_annotations`. In a verdict file,
            time that nobody reviewed is not taken as background.
        output: The .safetensors file to write. The checkpoint is written beside it.
        model: A key of MODELS; by default, that of `schedule`.
        settings: The values of --set, such as {"levels": 4}.
        schedule: A key of SCHEDULES.
        epochs: By default, that of `schedule`.
        subset: The subset to train on; by default "train", or the only one. "val" validates.
        seed: On a CPU, the same seed gives the same weights.
        step_seconds: The time between feature vectors, for files that do not record it.
        layout: "time-first" (T x D) or "time-last" (D x T), if external files leave it ambiguous.
        backbone: The backbone that extracts, or has extracted, the features.
        backbone_weights: A local checkpoint of `backbone`.
        quality: "fast", "balanced" (the default) or "best": how densely a video is sampled.
        decoder: The video decoder.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        force: Whether to replace a file that mq did not write, or that is edited or read-only.
        progress: Receives the progress of feature loading and of training.

    Raises:
        UsageError: An option is invalid, or contradicts the inputs.
        FileError: An input cannot be read or does not fit its annotations, or `output` cannot be
            written.
        MqError: There is no moment to train on, or training diverged.
    """
    options = parse_training_options(model, schedule, settings or {})
    if not 0 <= seed < 2**63:
        raise UsageError(f"--seed must be from 0 to 2^63 - 1, got {seed}")
    if epochs is not None and epochs < 1:
        raise UsageError(f"--epochs must be 1 or more, got {epochs}")
    requested_config = resolve_requested_config(backbone, step_seconds)
    is_transposed = get_choice("layout", layout, LAYOUTS) if layout else None
    runtime_options = RuntimeOptions(
        device=device,
        backbone=backbone,
        backbone_weights=backbone_weights,
        quality=quality,
        decoder=decoder,
    )
    loader = FeatureLoader(runtime_options, DiskCache(), progress)
    annotation_files = list_annotation_files(annotations)
    training, validation, errors = select_splits(inputs, annotation_files, subset)
    output = Path(output)
    input_paths = [path for _, source in training + validation for path in source.paths]
    guard = OutputGuard([*input_paths, *annotation_files, backbone_weights], force=force)
    guard.validate_safetensors(output, WEIGHTS_FORMAT)

    requirements = infer_feature_requirements(
        training + validation, loader, requested_config, is_transposed
    )
    dataset = build_dataset(training, validation, loader, requirements, progress)
    if options.is_adaptive:
        options = adapt_options(options, dataset, get_default_window_steps(requirements))
    pooled = dataset.pool(options.spec.pooling_steps)
    spec = resolve_model_spec(options, pooled, requirements)
    if options.preset.use_open_vocabulary:
        spec, dataset = enable_open_vocabulary(spec, dataset, progress)
    spec = resolve_decoding(options, spec, pooled)
    config = resolve_training_config(options, spec, pooled, epochs)
    _LOG.info(
        "classes: %d; training videos: %d; validation videos: %d; feature dimension: %d",
        len(dataset.classes),
        len(training),
        len(validation),
        requirements.feature_dim,
    )

    checkpoint_path = get_checkpoint_path(output, dataset.digest, spec, config, seed)
    detector, state = fit_detector(
        spec,
        dataset,
        config,
        seed=seed,
        device=loader.device,
        checkpoint_path=checkpoint_path,
        progress=progress,
    )
    origin = {
        "model": options.model,
        "schedule": schedule,
        "seed": seed,
        **{name: getattr(config, name) for name in TRAINING_SETTING_NAMES},
        "epoch": state.best_epoch,
        "validation_map": state.best_map,
    }
    save_detector(detector, output, origin)
    checkpoint_path.unlink(missing_ok=True)
    errors += dataset.corruption_errors
    return TrainingResult(dataset.classes, state.best_epoch, state.best_map, errors)
