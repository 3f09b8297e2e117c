"""Functions that several benchmarks use: running commands, scoring and printing."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import orjson

from mqcli.annotations.ground_truth import read_annotations
from mqcli.annotations.predictions import read_predictions
from mqcli.annotations.types import LabeledSegment
from mqcli.annotations.video_names import get_video_id
from mqcli.evaluation.average_precision import DEFAULT_TIOUS, compute_mean_average_precision
from mqcli.utils.arrays import FloatArray

MQ = str(Path(sys.executable).with_name("mq"))
EGO4D_WINDOW_SHAPE = (900, 2304)  # 8 minutes of SlowFast features: (steps, feature_dim)
MAP_COLUMNS = ("0.1-0.5", "0.7", "0.9")  # the tIoUs of `compute_maps`

Command = list[str | Path]


def collect_predictions(command: Command) -> list[LabeledSegment]:
    """Run `command`, and return the moments that it prints."""
    with tempfile.NamedTemporaryFile() as output_file:
        subprocess.run(command, stdout=output_file, check=True)
        predictions = read_predictions(Path(output_file.name)).detected
    return [entry._replace(video=get_video_id(entry.video)) for entry in predictions]


def read_ground_truth(directory: Path) -> list[LabeledSegment]:
    """Return the moments of all videos in `directory`/truth.json."""
    videos = read_annotations(directory / "truth.json")
    return [entry for video in videos for entry in video.moments]


def compute_maps(
    predictions: list[LabeledSegment], ground_truth: list[LabeledSegment]
) -> tuple[float, float, float]:
    """Return mAP in percent: averaged over tIoU 0.1 to 0.5, at 0.7, and at 0.9."""
    *default_maps, map_at_70, map_at_90 = compute_mean_average_precision(
        predictions, ground_truth, [*DEFAULT_TIOUS, 0.7, 0.9]
    )
    return float(np.mean(default_maps)), map_at_70, map_at_90


def load_charades_embeddings(directory: Path) -> dict[str, FloatArray]:
    """Return the published CLIP features, one vector a second, by video id in sorted order."""
    embeddings = {}
    for path in directory.glob("*.npz"):
        with np.load(path) as file:
            video_id = orjson.loads(str(file["metadata_json"]))["video_id"]
            embeddings[video_id] = file["image_embeddings"]
    return dict(sorted(embeddings.items()))


def print_heading(title: str, *columns: str) -> None:
    """Start a plain-text table."""
    print(f"\n{title:<44}", *(f"{column:>8}" for column in columns))


def print_row(name: str, *values: float, note: object = "", decimal_count: int = 1) -> None:
    """Print a row of the table that `print_heading` started."""
    cells = (f"{value:8.{decimal_count}f}" for value in values)
    print(f"{name:<44}", *cells, f"  {note}", flush=True)
