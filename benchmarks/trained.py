"""Compare `mq train` with a search for the class names, on all training videos and on a few."""

import csv
import random
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from shared import (
    MAP_COLUMNS,
    MQ,
    Command,
    collect_predictions,
    compute_maps,
    print_heading,
    print_row,
)
from timing import measure_cpu_seconds

from mqcli.annotations.types import LabeledSegment
from mqcli.evaluation.average_precision import match_predictions
from mqcli.evaluation.counts import DetectionCounts
from mqcli.evaluation.grouping import group_by_class
from mqcli.training.bundled.datasets import LabeledSource, load_dataset

_F1_TIOU = 0.3
_COLUMNS = ("F1", *MAP_COLUMNS, "train s")


def list_moments(videos: list[LabeledSource]) -> list[LabeledSegment]:
    """Return the ground truth of `videos`, named as `collect_predictions` names them."""
    return [
        entry._replace(video=source.path.stem, label=action)
        for source, by_action in videos
        for action, entries in by_action.items()
        for entry in entries
    ]


def score_command(command: Command, ground_truth: list[LabeledSegment]) -> list[float]:
    """Return the F1 of the default list of `command`, and the mAPs of its dense list."""
    default, dense = (collect_predictions([*command, *flags]) for flags in ([], ["--dense"]))
    true = group_by_class(ground_truth)
    hits = sum(
        int(match_predictions(entries, true[action], [_F1_TIOU]).sum())
        for action, entries in group_by_class(default).items()
    )
    counts = DetectionCounts(hits, len(ground_truth) - hits, len(default) - hits)
    return [counts.f1, *compute_maps(dense, ground_truth)]


def run_trial(training: list[LabeledSource], test: list[LabeledSource]) -> list[list[float]]:
    """Return the `_COLUMNS` of text and of trained weights, for the actions in `training`."""
    moments = list_moments(training)
    actions = sorted({entry.label for entry in moments})
    ground_truth = [entry for entry in list_moments(test) if entry.label in actions]
    query_command = [MQ, "query", *(source.path for source, _ in test), "-q"]
    with tempfile.TemporaryDirectory() as directory:
        annotations, weights = Path(directory, "moments.csv"), Path(directory, "w.safetensors")
        with annotations.open("w", newline="") as file:
            rows = [("video", "action", "start", "end"), *(entry[:4] for entry in moments)]
            csv.writer(file).writerows(rows)
        inputs = [*(source.path for source, _ in training), "--annotations", annotations]
        seconds = measure_cpu_seconds([MQ, "train", *inputs, "-q", "-o", weights])
        text_command = [*query_command, *(f"--action={action}" for action in actions)]
        return [
            [*score_command(text_command, ground_truth), 0],
            [*score_command([*query_command, "--weights", weights], ground_truth), seconds],
        ]


def main(
    data_directory: Annotated[Path, typer.Argument(description="See weights/README.md.")],
    names: Annotated[list[str], typer.Argument(description="The data sets.")],
    video_count: Annotated[
        int | None, typer.Option(ge=1, description="Train on this many videos; by default on all.")
    ] = None,
    draws: Annotated[int, typer.Option(ge=1, description="Of --video-count videos.")] = 3,
) -> None:
    """Print the accuracy on the test subset of each data set, averaged over the draws."""
    for name in names:
        training, test = (load_dataset(data_directory, name, part) for part in ("train", "test"))
        training = [video for video in training if list_moments([video])]
        samples = [training]
        if video_count and video_count < len(training):
            samples = [random.Random(seed).sample(training, video_count) for seed in range(draws)]
        text, trained = np.mean([run_trial(sample, test) for sample in samples], 0)
        print_heading(f"{name}, {len(samples[0])} training videos", *_COLUMNS)
        print_row("class names as text", *text)
        print_row("mq train", *trained)


if __name__ == "__main__":
    typer.run(main)
