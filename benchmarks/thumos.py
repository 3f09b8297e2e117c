"""Measure the average recall of `rtd-net` on THUMOS14's action, start and end curves."""

import subprocess
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import orjson
import typer
from shared import MQ, collect_predictions, print_heading, print_row
from timing import time_call

from mqcli.annotations.types import LabeledSegment
from mqcli.detectors.weights import load_detector, save_detector
from mqcli.evaluation.proposal_recall import compute_proposal_scores

FPS, STEP_FRAMES = 30, 5
PROPOSAL_COUNTS = (50, 100, 200, 500)
DEFAULT_SETTINGS = (
    "curves=input,width=96,mlp_width=192,heads=4,query_layers=3,queries=48,"
    "dropout=0,mlp_dropout=0,learning_rate=0.0015,noise=0,stretch=1.2"
)


def write_dataset(
    curves_directory: Path, annotations: Path, output_directory: Path
) -> dict[str, list[LabeledSegment]]:
    """Write `output_directory`/SUBSET/VIDEO.npy, and return the ground truth by subset."""
    ground_truth = defaultdict(list)
    for name, video in orjson.loads(annotations.read_bytes()).items():
        table = np.loadtxt(curves_directory / f"{name}.csv", np.float32, delimiter=",", skiprows=1)
        subset_directory = output_directory / video["subset"]
        subset_directory.mkdir(exist_ok=True)
        np.save(subset_directory / f"{name}.npy", table[:, 1:])
        for annotation in video["annotations"]:
            start, end = np.divide(annotation["segment_frame"], FPS).tolist()
            ground_truth[video["subset"]].append(LabeledSegment(name, "action", start, end, 1))
    return ground_truth


def main(
    curves_directory: Annotated[Path, typer.Argument(description="The directory TEM_scores.")],
    annotations: Annotated[Path, typer.Argument(description="thumos14_anno_action.json.")],
    settings: Annotated[
        str, typer.Option(description="The value of mq train --set.")
    ] = DEFAULT_SETTINGS,
    epochs: int = 6,
) -> None:
    """Train on THUMOS14's 200 validation videos, and evaluate on its 213 test videos."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        ground_truth = write_dataset(curves_directory, annotations, directory)
        train_annotations, weights = directory / "moments.csv", directory / "model.safetensors"
        lines = (",".join(map(str, entry[:4])) for entry in ground_truth["train"])
        train_annotations.write_text("\n".join(lines))
        command = [MQ, "train", directory / "train", "--annotations", train_annotations]
        command += ["--model", "rtd-net", "--step-seconds", f"{STEP_FRAMES}/{FPS}"]
        command += ["--set", settings, "--epochs", str(epochs), "-o", weights]
        _, train_seconds = time_call(lambda: subprocess.run(command, check=True))

        title = f"THUMOS14, {len(ground_truth['test'])} moments"
        print_heading(title, *(f"AR@{count}" for count in PROPOSAL_COUNTS))
        detector = load_detector(weights)
        for decoding in ("none", "soft-nms"):  # equivalent to training once with each
            detector.spec = replace(detector.spec, decoding=decoding)
            save_detector(detector, weights)
            predictions = collect_predictions(
                [MQ, "query", directory / "test", "--weights", weights, "--dense"]
            )
            recalls = compute_proposal_scores(predictions, ground_truth["test"], FPS).average_recall
            print_row(
                f"rtd-net, decoding={decoding}",
                *(recalls[count] for count in PROPOSAL_COUNTS),
                note=f"trained in {train_seconds:.0f} s",
            )


if __name__ == "__main__":
    typer.run(main)
