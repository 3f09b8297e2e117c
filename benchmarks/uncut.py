"""Measure the accuracy of open-vocabulary search, against a similarity threshold and peers."""

import shlex
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from shared import Command, collect_predictions, print_heading, print_row
from threshold import THRESHOLDS, Threshold

from mqcli import Searcher
from mqcli.annotations.types import LabeledSegment
from mqcli.evaluation.average_precision import compute_mean_average_precision, match_predictions
from mqcli.evaluation.counts import DetectionCounts
from mqcli.evaluation.grouping import group_by_class, sort_by_score
from mqcli.moments.moments import Moments, compute_tiou
from mqcli.moments.selection import Selection
from mqcli.results import ActionDetections
from mqcli.training.bundled.datasets import PROTOCOLS, load_dataset
from mqcli.utils.arrays import FloatArray

DATASETS = ("gmdcsa", "gtea", "charades", "fixed_camera", "msrvtt", "kinetics")
SCORE_BINS = (0.25, 0.4, 0.6, 0.8, 1.0)


class Benchmark:
    """One subset of one data set, and mq's detections on it."""

    def __init__(self, searcher: Searcher, data_directory: Path, name: str, subset: str) -> None:
        self.name, self.videos = name, load_dataset(data_directory, name, subset)
        self.ground_truth = [
            entry._replace(video=source.path.stem)
            for source, by_action in self.videos
            for entries in by_action.values()
            for entry in entries
        ]
        self._detections = {}
        for source, by_action in self.videos:
            [result] = searcher.query([source], by_action)
            if result.error:
                raise result.error
            for action, detections in result.detections.items():
                self._detections[source.path.stem, action] = detections

    def predict(self, select: Callable[[ActionDetections], Moments]) -> list[LabeledSegment]:
        """Return the moments that `select` derives from each video's and action's detections."""
        selected = {key: select(detections) for key, detections in self._detections.items()}
        return [
            LabeledSegment(video, action, *segment, score)
            for (video, action), moments in selected.items()
            for segment, score in zip(moments.segments, moments.scores, strict=True)
        ]

    def run_peer(self, build_command: Callable[[str, list[Path]], Command]) -> list[LabeledSegment]:
        """Return a peer's predictions. `build_command` takes an actions file and the videos."""
        groups, predictions = defaultdict(list), []
        for source, by_action in self.videos:
            groups[*by_action].append(source.path)
        for actions, paths in groups.items():
            with tempfile.NamedTemporaryFile("w") as file:
                print(*actions, sep="\n", file=file, flush=True)
                predictions += collect_predictions(build_command(file.name, paths))
        return predictions

    def label_hits(self, predictions: list[LabeledSegment]) -> list[tuple[float, bool]]:
        """Return each prediction's score, and whether it is a hit."""
        ground_truth, labeled = group_by_class(self.ground_truth), []
        for action, entries in group_by_class(predictions).items():
            [hits] = match_predictions(entries, ground_truth[action], [PROTOCOLS[self.name].tiou])
            labeled += zip((entry.score for entry in sort_by_score(entries)), hits, strict=True)
        return labeled

    def count_hits(self, predictions: list[LabeledSegment]) -> DetectionCounts:
        """Return the hits, misses and false alarms of `predictions`."""
        hits = sum(int(is_hit) for _, is_hit in self.label_hits(predictions))
        return DetectionCounts(hits, len(self.ground_truth) - hits, len(predictions) - hits)

    def compute_map(self, predictions: list[LabeledSegment]) -> float:
        """Return the mAP of `predictions`, averaged over tIoU 0.1 to 0.5."""
        return compute_mean_average_precision(predictions, self.ground_truth).mean()


def select_default(detections: ActionDetections) -> Moments:
    """Return the moments that `mq query` prints by default."""
    return Selection().apply(detections.moments)


def select_dense(detections: ActionDetections) -> Moments:
    """Return the moments that `mq query --dense` prints."""
    return detections.moments


def choose_thresholds(tuning: list[Benchmark]) -> tuple[Threshold, Threshold]:
    """Return the thresholds with the best mean F1 and the best mean mAP on `tuning`."""
    totals = np.zeros((len(THRESHOLDS), 2))
    for total, threshold in zip(totals, THRESHOLDS, strict=True):
        for benchmark in tuning:
            predictions = benchmark.predict(threshold.find_moments)
            total += benchmark.count_hits(predictions).f1, benchmark.compute_map(predictions)
    return tuple(THRESHOLDS[index] for index in totals.argmax(0))


def print_calibration(benchmarks: list[Benchmark]) -> None:
    """Print the mean score and the precision of the default lists in each of SCORE_BINS."""
    labeled = []
    for benchmark in benchmarks:
        labeled += benchmark.label_hits(benchmark.predict(select_default))
    scores, hits = np.transpose(labeled)
    bin_indices = np.digitize(scores, SCORE_BINS) - 1
    print_heading("default lists of all data sets, by score", "moments", "score %", "hits %")
    for index in np.unique(bin_indices):
        mask = bin_indices == index
        name = f"{SCORE_BINS[index]} to {SCORE_BINS[index + 1]}"
        print_row(name, mask.sum(), 100 * scores[mask].mean(), 100 * hits[mask].mean())


def print_sentence_accuracy(
    cases: list[tuple[ActionDetections, FloatArray]], threshold: Threshold
) -> None:
    """Print how well the top moment of each of `cases` overlaps its ground-truth segment."""
    print_heading(f"Charades-STA, {len(cases)} queries", "mIoU", "R@1 0.5", "R@1 0.7")
    for name, select in {"mq": select_dense, "threshold": threshold.find_moments}.items():
        tious = np.zeros(len(cases))
        for index, (detections, ground_truth) in enumerate(cases):
            top_segment = select(detections).segments[:1]
            tious[index] = compute_tiou(top_segment, ground_truth).max(initial=0)
        print_row(name, *(100 * np.mean(values) for values in (tious, tious >= 0.5, tious >= 0.7)))


def build_query_command(
    program: str, options: list[str], actions: str, paths: list[Path]
) -> Command:
    """Return the command that searches `paths` for the actions file `actions` with `program`."""
    return [*shlex.split(program), "query", *paths, "--actions-file", actions, "-q", *options]


def main(
    data_directory: Annotated[Path, typer.Argument(description="See weights/README.md.")],
    subset: Annotated[str, typer.Option(description="train is for tuning.")] = "test",
    backbone: Annotated[
        str, typer.Option(description="Measure this hf: model alone; nothing is tuned for it.")
    ] = "",
    stock: Annotated[
        str, typer.Option(description="A command that takes ACTIONS_FILE VIDEO...")
    ] = "",
    baseline: Annotated[str, typer.Option(description="The mq command of another version.")] = "",
    charades_sta: Annotated[
        tuple[Path, Path] | None, typer.Option(description="The .npz directory, and the sentences.")
    ] = None,
) -> None:
    """Print F1 and mAP for each data set, score calibration, and counts of repeated actions."""
    searcher = Searcher(backbone=backbone or None)
    names = [name for name in DATASETS if (data_directory / name).is_dir()]
    inputs = {"--stock": stock, "--baseline": baseline, "--charades-sta": charades_sta}
    missing = [name for name, value in inputs.items() if not value]
    missing += (name for name in (*DATASETS, "repeats") if not (data_directory / name).is_dir())
    print("skipped:", ", ".join(missing) or "nothing")
    selectors = {"mq": (select_default, select_dense)}
    if not backbone:
        f1_threshold, map_threshold = choose_thresholds(
            [Benchmark(searcher, data_directory, name, "train") for name in names]
        )
        print(f"threshold for F1: {f1_threshold}; for mAP: {map_threshold}")
        selectors["threshold"] = f1_threshold.find_moments, map_threshold.find_moments

    benchmarks = [Benchmark(searcher, data_directory, name, subset) for name in names]
    for benchmark in benchmarks:
        predictions = {name: list(map(benchmark.predict, pair)) for name, pair in selectors.items()}
        if stock:
            predictions["stock script"] = 2 * [
                benchmark.run_peer(lambda actions, paths: [*shlex.split(stock), actions, *paths])
            ]
        if baseline:
            predictions["baseline"] = [
                benchmark.run_peer(partial(build_query_command, baseline, options))
                for options in ([], ["--dense"])
            ]
        title = f"{benchmark.name}, {len(benchmark.ground_truth)} moments"
        print_heading(title, "F1", "prec.", "recall", "mAP")
        for name, (default, dense) in predictions.items():
            counts = benchmark.count_hits(default)
            average_map = benchmark.compute_map(dense)
            print_row(name, counts.f1, counts.precision, counts.recall, average_map)
    print_calibration(benchmarks)

    print_heading("moments in ten repeats", "mq", *["baseline"] * bool(baseline))
    for path in sorted(data_directory.glob(f"repeats/{subset}/*/[!.]*")):
        action = path.parent.name
        counts = [len(next(searcher.query(path, action)).moments)]
        if baseline:
            command = [*shlex.split(baseline), "query", path, "-q", "-a", action]
            counts.append(len(collect_predictions(command)))
        print_row(f"{action}: {path.stem}"[:44], *counts)
    if charades_sta and not backbone:
        from charades_sta import search_sentences

        print_sentence_accuracy(list(search_sentences(*charades_sta, subset)), map_threshold)


if __name__ == "__main__":
    typer.run(main)
