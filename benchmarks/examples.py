"""Measure what --like and --not add to a text query, with exemplars from other videos."""

import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from shared import compute_maps, print_heading, print_row, read_ground_truth

from mqcli import Searcher
from mqcli.annotations.types import LabeledSegment
from mqcli.moments.selection import DEFAULT_MIN_SCORE

# An action and its shuffled --like values -> the keyword arguments of `Searcher.query`.
QueryBuilder = Callable[[str, list[str]], dict[str, Any]]


class ExemplarBenchmark:
    """Searches every video in `video_directory` for every annotated action."""

    def __init__(self, video_directory: Path, exemplar_directory: Path) -> None:
        self._searcher, self._ground_truth = Searcher(), read_ground_truth(video_directory)
        self._videos = sorted(video_directory.glob("*.mp4"))
        self._actions = sorted({entry.label for entry in self._ground_truth})
        self._exemplars = defaultdict(list)
        for entry in read_ground_truth(exemplar_directory):
            path = exemplar_directory / f"{entry.video}.mp4"
            self._exemplars[entry.label].append((path, entry.start_seconds, entry.end_seconds))
        # Cache the whole videos, so that no exemplar is decoded separately.
        list(self._searcher.query(exemplar_directory, self._actions[0]))

    def find_related_actions(self, action: str) -> list[str]:
        """Return the actions that share a word with `action`: eating carrots, eating hotdog."""
        words = set(action.split())
        return [name for name in self._actions if name != action and words & set(name.split())]

    def print_scores(self, name: str, build_query: QueryBuilder, seed_count: int = 1) -> None:
        """Print the mean scores of `build_query` over `seed_count` draws of exemplars."""
        scores = [self._score(self._predict(build_query, seed)) for seed in range(seed_count)]
        print_row(name, *np.mean(scores, 0))

    def _predict(self, build_query: QueryBuilder, seed: int) -> list[LabeledSegment]:
        predictions = []
        for action in self._actions:
            exemplars = self._exemplars[action]
            shuffled = random.Random(seed).sample(exemplars, len(exemplars))
            for video in self._videos:
                like = [f"{path}@{start}-{end}" for path, start, end in shuffled if path != video]
                [result] = self._searcher.query(video, dense=True, **build_query(action, like))
                predictions += (
                    LabeledSegment(video.stem, action, moment.start, moment.end, moment.score)
                    for moment in result.moments
                )
        return predictions

    def _score(self, predictions: list[LabeledSegment]) -> list[float]:
        """Return two mAPs, then the sensitivity and specificity over (video, action) pairs."""
        detected = {entry[:2] for entry in predictions if entry.score >= DEFAULT_MIN_SCORE}
        present = {entry[:2] for entry in self._ground_truth}
        absent_count = len(self._videos) * len(self._actions) - len(present)
        sensitivity = len(detected & present) / len(present)
        specificity = 1 - len(detected - present) / absent_count
        average_map, map_at_70, _ = compute_maps(predictions, self._ground_truth)
        return [average_map, map_at_70, 100 * sensitivity, 100 * specificity]


def main(
    video_directory: Annotated[Path, typer.Argument(description="The reels to search.")],
    exemplar_directory: Annotated[
        Path, typer.Argument(description="Other reels, or the same ones for leave-one-out.")
    ],
    seeds: Annotated[int, typer.Option(description="The number of exemplar draws to average.")] = 3,
) -> None:
    """Print the accuracy of each combination of text, exemplars and negative queries."""
    benchmark = ExemplarBenchmark(video_directory, exemplar_directory)
    print_heading("mAP; pairs in the default list", "0.1-0.5", "0.7", "sens.", "spec.")
    benchmark.print_scores("text", lambda action, _: {"actions": action})
    benchmark.print_scores(
        "text, 3 exemplars", lambda action, like: {"actions": action, "like": like[:3]}, seeds
    )
    benchmark.print_scores(
        "text, --not related actions",
        lambda action, _: {"actions": action, "unlike": benchmark.find_related_actions(action)},
    )
    benchmark.print_scores("first word", lambda action, _: {"actions": action.split()[0]})
    benchmark.print_scores(
        "first word, 3 exemplars",
        lambda action, like: {"actions": action.split()[0], "like": like[:3]},
        seeds,
    )
    benchmark.print_scores("3 exemplars", lambda _, like: {"like": like[:3]}, seeds)
    benchmark.print_scores("1 exemplar", lambda _, like: {"like": like[:1]}, seeds)


if __name__ == "__main__":
    typer.run(main)
