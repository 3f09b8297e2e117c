from dataclasses import replace

import numpy as np
import pytest
import torch

from mqcli import Searcher
from mqcli.detectors.model import Detector
from mqcli.evaluation.scores import evaluate
from mqcli.moments.moments import Moments
from mqcli.training.augmentation import apply_self_stitching, augment_batch
from mqcli.training.batches import list_training_windows
from mqcli.training.config import TrainingConfig
from mqcli.training.losses import STAGES
from mqcli.training.losses.common import Targets
from mqcli.training.options import parse_training_options
from mqcli.training.samples import TrainingSample
from tests.helpers.synthetic_data import TINY_SETTINGS, make_embeddings

HEADER = "video,action,start,end,verdict"
VERDICTS = ("a,wash,3,10,accepted", "b,wash,2,7,rejected", "c,chop,8,14,accepted")


def make_spec(**settings):
    spec = parse_training_options("remot-plus", "default", TINY_SETTINGS | settings).spec
    return replace(spec, classes=("chop", "wash"))


def test_only_reviewed_steps_and_windows_are_labeled(load_dataset, write_annotations):
    dataset, _ = load_dataset(annotations=write_annotations(HEADER, *VERDICTS))
    labeled_steps = [
        [np.flatnonzero(column).tolist() for column in video.label_mask.T]
        for video in dataset.training
    ]
    assert labeled_steps == [2 * [[*range(6, 20)]], [[], [*range(4, 14)]], 2 * [[*range(16, 28)]]]
    windows = list_training_windows(dataset, make_spec(clip_steps=32))
    assert windows and all(window.start < 28 for window in windows)


def test_actions_that_occur_together_are_not_negatives_of_each_other(
    load_dataset, write_annotations
):
    dataset, _ = load_dataset(
        annotations=write_annotations(HEADER, *VERDICTS, "c,wash,9,13,accepted")
    )
    assert dataset.training[0].label_mask.any(0).tolist() == [False, True]


def test_complete_annotations_and_verdicts_are_trained_on_together(
    load_dataset, write_annotations, tmp_path
):
    (path := tmp_path / "complete.csv").write_text(
        "video,action,start,end,subset\nd,wash,9,14,train\ne,wash,2,8,val"
    )
    dataset, _ = load_dataset(annotations=[path, write_annotations(HEADER, *VERDICTS)])
    assert [video.label_mask is None for video in dataset.training] == [True, False, False, False]


@pytest.mark.parametrize("seed", range(4))
def test_augmentation_keeps_the_mask_aligned(load_dataset, seed):
    rng, (dataset, _) = np.random.default_rng(seed), load_dataset()
    label_mask = np.repeat(rng.random((4, 1)) < 0.5, 10, axis=0)
    embeddings = np.tile(np.float32(label_mask), len(dataset.mean))
    no_moments = Moments.from_segments([])
    batch = [
        TrainingSample(embeddings, no_moments, label_mask),
        TrainingSample(embeddings * 0 + 1, no_moments),
    ]
    for sample in augment_batch(batch, dataset, TrainingConfig(noise=0, splicing=1), rng):
        expected = sample.embeddings[:, :1] > 0.5
        assert (
            expected.all() if sample.label_mask is None else (sample.label_mask == expected).all()
        )
    stitched = apply_self_stitching(batch[0], 101, embeddings[0] * 0 + 1, rng)
    assert (stitched.label_mask == (stitched.embeddings[:, :1] > 0.5)).mean() > 0.97


@pytest.mark.parametrize("head", STAGES)
def test_loss_penalizes_an_action_only_where_it_was_rejected(head):
    torch.manual_seed(0)
    detector = Detector(make_spec(head=head)).eval()
    embeddings, no_moments = np.ones((24, 2), np.float32), Moments.from_segments([])
    unreviewed, rejected = np.zeros((24, 2), bool), np.tile([False, True], (24, 1))
    samples = [TrainingSample(embeddings, no_moments, mask) for mask in (unreviewed, rejected)]
    targets = Targets.from_samples(samples, detector.device)
    prediction = detector.predict([embeddings, embeddings])
    for stage in STAGES[head]:
        losses = stage.compute_losses(prediction, targets)
        class_loss = losses.pop("classification", None)
        assert all(loss == 0 for loss in losses.values())
        if class_loss is not None:
            [gradient] = torch.autograd.grad(class_loss, prediction.class_logits, retain_graph=True)
            # A positive gradient lowers the logit. The last two classes are "chop" and "wash".
            is_penalized = (gradient.movedim(-3, 0).flatten(1, -2)[..., -2:] > 1e-9).any(1)
            assert is_penalized.tolist() == [[False, False], [False, True]]


def test_training_finds_an_unreviewed_moment(train_tiny, write_annotations, dataset_directory):
    verdicts = write_annotations(HEADER, *VERDICTS, "d,wash,9,14,accepted", "c,chop,20,30,rejected")
    _, weights = train_tiny(annotations=verdicts, epochs=4)
    results = Searcher(weights=weights, step_seconds=0.5).query(
        dataset_directory / "features/c.npy"
    )
    assert evaluate(results, write_annotations("c,wash,20,30")).detection[0.5].hits == 1


def test_one_verdict_per_video_finds_every_repeat(train_tiny, write_annotations, tmp_path):
    repeats, lines = [(0, start, start + 5) for start in range(5, 200, 20)], []
    for seed in range(3):
        np.save(tmp_path / f"v{seed}.npy", make_embeddings(200, repeats, seed))
        lines += [f"v{seed},wash,5,10,accepted", f"v{seed},wash,11,24,rejected"]
    _, weights = train_tiny(
        inputs=tmp_path, annotations=write_annotations(HEADER, *lines), epochs=8
    )
    [result] = Searcher(weights).query(tmp_path / "v0.npy")
    starts = sorted(moment.start for moment in result.moments)
    assert starts == pytest.approx([start for _, start, _ in repeats], abs=2)
