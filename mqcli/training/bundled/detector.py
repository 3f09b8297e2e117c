"""Training the bundled detector."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.model import Detector
from mqcli.moments.moments import Moments
from mqcli.search.detector_inputs import INPUT_DIM, TYPICAL_SIMILARITY, WindowContext
from mqcli.search.proposals import WINDOW_OVERLAP, WINDOW_STEPS
from mqcli.training.bundled.tracks import Track, sample_log_uniform
from mqcli.training.config import TrainingConfig
from mqcli.training.samples import TrainingSample
from mqcli.training.trainer import Trainer
from mqcli.utils.progress import Progress

TrackSampler = Callable[[Generator, int], Track]  # given the most steps that it may return

_SPEC = ModelSpec(
    INPUT_DIM,
    classes=("match",),
    width=32,
    mlp_width=64,
    heads=2,
    levels=5,
    head="anchor-free",
    matching="overlap",
    tower_layers=1,
    dropout=0.0,
    mlp_dropout=0.0,
    clip_steps=WINDOW_STEPS,
    clip_overlap=WINDOW_OVERLAP,
)
_LEARNING_RATE = 4e-3
_BATCH_STEPS, _MAX_BATCH_SIZE = 2560, 32
# A batch holds tracks of one range of lengths, so that little of it is padding.
_LENGTH_PROBABILITIES = {(2, 24): 0.2, (24, 80): 0.3, (80, 160): 0.2, (160, WINDOW_STEPS): 0.3}
# Queries and backbones differ in gain and offset, so the detector must not rely on either.
_MAX_GAIN, _OFFSET_STD = 1.25, 0.35


def train_detector(
    samplers: Sequence[tuple[TrackSampler, float]], seed: int, update_count: int, progress: Progress
) -> Detector:
    """Train on tracks from `samplers`, each of which is paired with its probability."""
    torch.manual_seed(seed)
    rng, detector = np.random.default_rng(seed), Detector(_SPEC)
    config = TrainingConfig(update_count=update_count, learning_rate=_LEARNING_RATE)
    trainer = Trainer(detector, config)
    with progress("Training", update_count) as report:
        for done_count in range(update_count):
            report(done_count)
            trainer.train_step(_sample_batch(rng, samplers))
    return detector.eval()


def _sample_batch(
    rng: Generator, samplers: Sequence[tuple[TrackSampler, float]]
) -> list[TrainingSample]:
    low, high = rng.choice(list(_LENGTH_PROBABILITIES), p=list(_LENGTH_PROBABILITIES.values()))
    batch = []
    for step_count in rng.integers(low, high + 1, min(_MAX_BATCH_SIZE, _BATCH_STEPS // high)):
        sample_track, _ = samplers[rng.choice(len(samplers), p=[p for _, p in samplers])]
        features, similarity, segments = sample_track(rng, int(step_count))
        gain = sample_log_uniform(rng, 1 / _MAX_GAIN, _MAX_GAIN)
        offset = rng.normal(TYPICAL_SIMILARITY, _OFFSET_STD)
        context = WindowContext(features.astype(np.float32))
        inputs = context.build_inputs((similarity - TYPICAL_SIMILARITY) * gain + offset)
        batch.append(TrainingSample(inputs, Moments.from_segments(segments)))
    return batch
