"""Compare `mq train` at its defaults with a peer, and with the thesis's three models."""

import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from shared import MQ, print_heading, print_row
from timing import measure_cpu_seconds

from mqcli.annotations.ground_truth import read_annotations
from mqcli.evaluation.scores import evaluate

# Chosen on the val subset of captaincook4d.
_THESIS_SETTINGS = (
    "width=64,levels=4,tower_layers=1,norm_groups=8,learning_rate=2e-3,noise=0.5,averaging=0.1"
    ",pooling_steps=4,clip_steps=122"  # 8 minutes of one feature vector a second
)
_THESIS_MODEL_SETTINGS = {"remot-small": ",mlp_width=128,heads=4", "vanilla": "", "xgpn": ""}
ROWS = ("default", "peer", *_THESIS_MODEL_SETTINGS)
COLUMNS = ("mAP", "mAP 0.5", "R@1x 0.5", "F1 0.3", "train s", "query s")


class TrialResult(NamedTuple):
    """Accuracy in percent and CPU time, in the order of `COLUMNS`."""

    average_map: float
    map_at_50: float
    recall_at_1x: float
    default_f1: float  # of the list without --dense, pooled over classes
    train_seconds: float
    query_seconds: float  # with --dense


@dataclass(frozen=True)
class Dataset:
    """Feature files named by video, their annotations, and the subset to score."""

    inputs_directory: Path
    annotations: Path
    step_seconds: float
    subset: str

    def run_trial(self, program: list[str], train_options: list[str]) -> TrialResult:
        """Train and score with `program`, a command that takes mq's arguments."""
        inputs = [self.inputs_directory, "--annotations", self.annotations]
        options = ["--step-seconds", str(self.step_seconds), *train_options]
        with tempfile.TemporaryDirectory() as temporary_directory:
            weights = Path(temporary_directory, "model.safetensors")
            seconds = measure_cpu_seconds([*program, "train", *inputs, *options, "-o", weights])
            return self.score_weights(program, weights, seconds)

    def score_weights(self, program: list[str], weights: Path, train_seconds: float) -> TrialResult:
        """Query the videos of `subset` with `weights`, and score the dense and default lists."""
        video_ids = {video.name for video in read_annotations(self.annotations, self.subset)}
        paths = sorted(path for path in self.inputs_directory.iterdir() if path.stem in video_ids)
        query_command = [*program, "query", *paths, "--weights", weights]
        with tempfile.NamedTemporaryFile() as dense_file, tempfile.NamedTemporaryFile() as file:
            query_seconds = measure_cpu_seconds([*query_command, "--dense"], dense_file)
            subprocess.run(query_command, stdout=file, check=True)
            dense, default = (
                evaluate(Path(name), self.annotations, subset=self.subset)
                for name in (dense_file.name, file.name)
            )
        accuracy = dense.average_map, dense.map[0.5], dense.recall[1][0.5]
        return TrialResult(*accuracy, default.detection[0.3].f1, train_seconds, query_seconds)


def print_ratios(results: dict[str, list[TrialResult]]) -> None:
    """Print the mean over seeds of the default row, divided by that of each other row."""
    means = {row: np.mean(trials, 0) for row, trials in results.items()}
    default_mean = means.pop("default", None)
    if default_mean is not None and means:
        print_heading("ratios", *COLUMNS)
        for row, mean in means.items():
            print_row(f"default / {row}", *default_mean / mean, decimal_count=2)


def main(
    data_directory: Annotated[Path, typer.Argument(description="Has inputs/ and moments.csv.")],
    rows: Annotated[str, typer.Option(description="Separated by commas.")] = ",".join(ROWS),
    peer: Annotated[
        str, typer.Option(description="Takes the arguments of mq train and mq query.")
    ] = "",
    seeds: Annotated[int, typer.Option(ge=1, description="For the rows default and peer.")] = 2,
    subset: Annotated[str, typer.Option(description="val is for tuning.")] = "test",
    step_seconds: Annotated[float, typer.Option(description="Of the feature files.")] = 1,
    thesis_epochs: Annotated[int, typer.Option(description="For the thesis's models.")] = 60,
) -> None:
    """Print the accuracy and CPU time of each of `rows`, and the ratios of the default to them."""
    selected_rows = rows.split(",")
    if unknown_rows := sorted(set(selected_rows) - set(ROWS)):
        raise typer.BadParameter(f"--rows: {unknown_rows} are not in {list(ROWS)}")
    if "peer" in selected_rows and not peer:
        print("peer: skipped, no --peer")
        selected_rows.remove("peer")

    annotations = data_directory / "moments.csv"
    dataset = Dataset(data_directory / "inputs", annotations, step_seconds, subset)
    results: dict[str, list[TrialResult]] = {row: [] for row in selected_rows}
    print_heading(f"{data_directory.name}, {subset}", *COLUMNS)
    for row, trials in results.items():
        program = shlex.split(peer) if row == "peer" else [MQ]
        options, seed_count = [], seeds
        if row in _THESIS_MODEL_SETTINGS:
            settings, seed_count = _THESIS_SETTINGS + _THESIS_MODEL_SETTINGS[row], 1
            options = ["--model", row, "--set", settings, "--epochs", str(thesis_epochs)]
        for seed in range(seed_count):
            trials.append(dataset.run_trial(program, [*options, "--seed", str(seed)]))
            print_row(f"{row}, seed {seed}", *trials[-1])
    print_ratios(results)


if __name__ == "__main__":
    typer.run(main)
