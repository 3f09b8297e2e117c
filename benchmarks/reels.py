"""Measure mAP on reels: concatenations of labelled clips, whose moments are therefore known."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from shared import (
    MAP_COLUMNS,
    MQ,
    Command,
    collect_predictions,
    compute_maps,
    print_heading,
    print_row,
    read_ground_truth,
)
from threshold import THRESHOLDS

from mqcli import Searcher
from mqcli.annotations.types import LabeledSegment
from mqcli.backbones.registry import SIGLIP2
from mqcli.backbones.siglip2_checkpoint import IMAGE_PREFIX, SiglipCheckpoint
from mqcli.backbones.siglip2_model import SiglipTransformer
from mqcli.features.features import Features
from mqcli.features.native_format import save_features
from mqcli.utils.arrays import normalize_l2
from mqcli.video.pyav import PyAvDecoder


def print_best_thresholds(
    videos: list[Path], actions: list[str], ground_truth: list[LabeledSegment]
) -> None:
    """Print the best threshold baselines. They are chosen on `ground_truth`, so are optimistic."""
    results, maps = list(Searcher().query(videos, actions)), {}
    for threshold in THRESHOLDS:
        predictions = []
        for video, result in zip(videos, results, strict=True):
            for action, detections in result.detections.items():
                moments = threshold.find_moments(detections)
                rows = np.c_[moments.segments, moments.scores]
                predictions += (LabeledSegment(video.stem, action, *row) for row in rows)
        maps[threshold] = compute_maps(predictions, ground_truth)
    for column, name in enumerate(["on average", "at 0.7"]):
        best = max(THRESHOLDS, key=lambda threshold: maps[threshold][column])
        print_row(f"best threshold {name}", *maps[best], note=best)


@torch.inference_mode()
def write_exact_features(videos: list[Path], output_directory: Path) -> None:
    """Write the features of `videos`, with every step's frame encoded in float32."""
    config, side_px = SIGLIP2.feature_config, SIGLIP2.open_vocabulary.side_px
    arrays = SiglipCheckpoint.fetch(config.commit).map_tensors(IMAGE_PREFIX)
    model = SiglipTransformer({name: torch.from_numpy(array) for name, array in arrays.items()})
    for path in videos:
        with PyAvDecoder(path) as decoder:
            embeddings = [
                model.encode_images(torch.from_numpy(batch.pixels) / 127.5 - 1)
                for batch in decoder.iter_batches(config.step_seconds, side_px, 8)
            ]
        normalized = normalize_l2(torch.cat(embeddings).numpy())
        features = Features(normalized, config, decoder.read_seconds)
        save_features(features, output_directory / f"{path.stem}.safetensors", video_digest="")


def main(
    directory: Annotated[
        Path, typer.Argument(description="Holds *.mp4, actions.txt and truth.json.")
    ],
    stock: Annotated[
        str, typer.Option(description="A command that takes ACTIONS_FILE VIDEO...")
    ] = "",
    exact: Annotated[
        bool, typer.Option(description="Also in float32, with no frame skipped.")
    ] = False,
) -> None:
    """Print the mAP of mq, of the stock script and of the best similarity thresholds."""
    videos, actions_path = sorted(directory.glob("*.mp4")), directory / "actions.txt"
    ground_truth = read_ground_truth(directory)
    query_options = ["--actions-file", actions_path, "--dense"]

    def print_maps(name: str, command: Command) -> None:
        print_row(name, *compute_maps(collect_predictions(command), ground_truth))

    print_heading(f"{len(videos)} videos, {len(ground_truth)} moments: mAP", *MAP_COLUMNS)
    print_maps("mq --dense", [MQ, "query", *videos, *query_options])
    if stock:
        print_maps("stock script", [*shlex.split(stock), actions_path, *videos])
    else:
        print("stock script: skipped, no --stock")
    if exact:
        with tempfile.TemporaryDirectory() as feature_directory:
            write_exact_features(videos, Path(feature_directory))
            command = [MQ, "query", feature_directory, *query_options]
            print_maps("mq in float32, no frame skipped", command)
    print_best_thresholds(videos, actions_path.read_text().splitlines(), ground_truth)


if __name__ == "__main__":
    typer.run(main)
