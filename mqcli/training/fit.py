"""The epoch loop: training, validation and checkpoints."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.heads.base import ClosedFormWeights
from mqcli.detectors.model import Detector
from mqcli.errors import MqError
from mqcli.runtime.memory import wrap_oom_errors
from mqcli.training.batches import iter_epoch_batches
from mqcli.training.checkpoint import (
    TrainingState,
    archive_other_checkpoints,
    copy_weights,
    restore_checkpoint,
    save_checkpoint,
    set_weights,
)
from mqcli.training.config import TrainingConfig
from mqcli.training.dataset import Dataset, LabeledVideo
from mqcli.training.linear_classifiers import fit_ridge_probe
from mqcli.training.losses import has_trained_all_stages
from mqcli.training.sequence_fit import fit_sequence_model
from mqcli.training.text_prior_fit import fit_text_prior
from mqcli.training.trainer import Trainer
from mqcli.training.validation import (
    calibrate_scores,
    compute_validation_map,
    split_for_calibration,
)
from mqcli.utils.concurrency import limit_blas_threads, prefetch
from mqcli.utils.progress import Progress

_MAX_CHECKPOINT_TIME_FRACTION = 0.1  # of the wall time
_LOG = logging.getLogger(__name__)


@wrap_oom_errors()
def fit_detector(
    spec: ModelSpec,
    dataset: Dataset,
    config: TrainingConfig,
    *,
    seed: int,
    device: torch.device,
    checkpoint_path: Path,
    progress: Progress,
) -> tuple[Detector, TrainingState]:
    """Train a detector of `spec`, resuming from `checkpoint_path` if that exists.

    Returns the detector of the epoch with the best validation mAP (without validation, of the
    last epoch) and the final state. If `spec.rescoring` is set, it is the prior of a calibration.

    Raises:
        MqError: Training diverged, the GPU is out of memory, or a file cannot be read or written.
    """
    torch.manual_seed(seed)
    # Epochs are compared by the network alone, because the other evidence does not change.
    trainer = Trainer(Detector(replace(spec, rescoring=None)).move_to_device(device), config)
    detector = trainer.averaged_detector
    state = restore_checkpoint(checkpoint_path, trainer)
    held_out_epochs = int(config.held_out_fraction * config.epoch_count)
    subset, held_out = dataset, list[LabeledVideo]()
    can_calibrate = spec.rescoring and has_trained_all_stages(spec.head, config.held_out_fraction)
    if can_calibrate and held_out_epochs and not dataset.validation:
        subset, held_out = split_for_calibration(dataset)
    first_full_epoch = held_out_epochs + 1 if held_out else 1
    pooled_subset, pooled_dataset = (data.pool(spec.pooling_steps) for data in (subset, dataset))

    search_text = dataset.text_space.search if dataset.text_space else None
    next_checkpoint_time = 0.0
    with progress("Training", config.update_count) as report:
        for epoch in range(state.completed_epochs + 1, config.epoch_count + 1):
            is_full = epoch >= first_full_epoch
            pooled = pooled_dataset if is_full else pooled_subset
            if epoch in (1, first_full_epoch):
                _fit_buffers(trainer, dataset if is_full else subset, pooled)
            # With one seed per epoch, a resumed run draws the numbers of an uninterrupted one.
            rng = np.random.default_rng([seed, epoch])
            torch.manual_seed(rng.integers(2**63))
            losses = []
            with closing(prefetch(iter_epoch_batches(pooled, config, spec, rng))) as batches:
                for batch in batches:
                    losses.append(trainer.train_step(batch))
                    report(trainer.completed_updates)
            _finish_epoch(state, detector.eval(), dataset.validation, losses, config.epoch_count)
            if spec.rescoring and epoch + 1 == first_full_epoch:
                state.rescoring = calibrate_scores(detector, held_out, spec.rescoring, search_text)

            start_time = time.monotonic()
            if epoch < config.epoch_count and start_time >= next_checkpoint_time:
                save_checkpoint(checkpoint_path, trainer, state)
                save_seconds = time.monotonic() - start_time
                next_checkpoint_time = start_time + save_seconds / _MAX_CHECKPOINT_TIME_FRACTION
    archive_other_checkpoints(checkpoint_path)
    if state.best_weights:
        set_weights(detector, state.best_weights)
    if spec.rescoring and dataset.validation:
        state.rescoring = calibrate_scores(
            detector.eval(), dataset.validation, spec.rescoring, search_text
        )
    detector.spec = replace(spec, rescoring=state.rescoring or spec.rescoring)
    if spec.rescoring and dataset.validation:
        state.best_map = compute_validation_map(detector, dataset.validation, search_text)
    return detector.eval(), state


@limit_blas_threads()
def _fit_buffers(trainer: Trainer, dataset: Dataset, pooled: Dataset) -> None:
    """Set the tensors that are computed from `dataset`, or its `pooled` form, and not trained."""
    detector = trainer.detector
    if detector.spec.standardises:
        detector.input_mean.copy_(torch.from_numpy(dataset.mean))
        detector.input_deviation.fill_(dataset.std)
    weights = ClosedFormWeights(dataset.zero_shot_weights, partial(fit_ridge_probe, pooled))
    detector.head.set_closed_form_weights(weights)
    if detector.spec.sequence_model:
        detector.sequence.set_arrays(fit_sequence_model(pooled)._asdict())
    if detector.spec.use_text_prior and dataset.text_space:
        detector.text.set_arrays(fit_text_prior(dataset, dataset.text_space)._asdict())
    trainer.averaged_detector.load_state_dict(dict(detector.named_buffers()), strict=False)


def _finish_epoch(
    state: TrainingState,
    detector: Detector,
    validation: Sequence[LabeledVideo],
    losses: Sequence[float],
    epoch_count: int,
) -> None:
    """Check for divergence, validate, update `state` and log the epoch."""
    state.completed_epochs += 1
    epoch = state.completed_epochs
    # In half precision, a batch that overflows is skipped, so a few non-finite losses are normal.
    finite_losses = [loss for loss in losses if math.isfinite(loss)]
    has_finite_weights = all(parameter.isfinite().all() for parameter in detector.parameters())
    if len(finite_losses) < len(losses) / 2 or not has_finite_weights:
        raise MqError(
            f"training diverged in epoch {epoch}: non-finite loss or parameters "
            f"(the loss overflowed in {len(losses) - len(finite_losses)} of {len(losses)} batches)"
        )

    message = f"epoch {epoch} of {epoch_count}: loss {fmean(finite_losses):.3f}"
    if validation:
        score = compute_validation_map(detector, validation)
        message += (
            f", validation mAP {score:.2f}" + " (network only)" * detector.spec.sequence_model
        )
        # A head's scores are not final before its last stage. The later epoch wins a tie.
        is_eligible = has_trained_all_stages(detector.spec.head, epoch / epoch_count)
        if is_eligible and score >= (state.best_map or 0):
            state.best_epoch, state.best_map = epoch, score
            state.best_weights = copy_weights(detector)
    else:
        state.best_epoch = epoch
    _LOG.info(message)
