"""Measure how each command's time and memory grow with ten times the input."""

from pathlib import Path

import numpy as np
import orjson
from shared import MQ, Command
from timing import measure_command

from mqcli.video.encoder import VideoSegment, probe_video_format, write_segments

_SCALES = (1, 10)
# The input sizes at scale 1.
_VIDEO_SECONDS = 60
_FEATURE_FILE_COUNT = 80  # with fewer, an epoch would be padded to the minimum update count
_PREDICTION_COUNT = 20_000
_CUT_COUNT = 4


def prepare_commands(video: Path, directory: Path, scale: int) -> dict[str, Command]:
    """Write inputs of size `scale` to `directory`, and return the commands to run, in order."""
    feature_directory, excerpt = directory / "features", directory / "excerpt.mp4"
    annotations, weights = directory / "moments.csv", directory / "model.safetensors"
    predictions, cut_list = directory / "predictions.jsonl", directory / "cuts.jsonl"
    feature_directory.mkdir(parents=True)

    segment = VideoSegment(video, 0, scale * _VIDEO_SECONDS)
    with excerpt.open("wb") as file:
        write_segments([segment], probe_video_format(segment), file)

    rng, file_count = np.random.default_rng(0), scale * _FEATURE_FILE_COUNT
    lines = ["video,action,start,end\n"]
    for index in range(file_count):
        np.save(feature_directory / f"{index}.npy", rng.normal(size=(240, 768)).astype(np.float16))
        lines.append(f"{index},action {index % 4},{index % 90},{index % 90 + 12}\n")
    annotations.write_text("".join(lines))

    prediction_count, cut_count = scale * _PREDICTION_COUNT, scale * _CUT_COUNT
    video_ids = list(map(str, rng.integers(file_count, size=prediction_count)))
    _write_moments(predictions, video_ids, rng.uniform(0, 99, prediction_count), rng)
    _write_moments(cut_list, [str(excerpt)] * cut_count, np.arange(cut_count) * 14.0, rng)

    train_options = ["--annotations", annotations, "--step-seconds", "0.5", "--epochs", "1"]
    return {
        "query": [MQ, "query", excerpt, "-a", "cut vegetables"],
        "extract": [MQ, "extract", excerpt, "-o", directory / "extracted"],
        "train": [MQ, "train", feature_directory, *train_options, "-o", weights],
        "query --weights": [MQ, "query", feature_directory, "--weights", weights, "--dense"],
        "evaluate": [MQ, "evaluate", predictions, "--annotations", annotations],
        "cut": [MQ, "cut", cut_list, "-o", directory / "reel.mp4"],
    }


def print_scaling(video: Path, work_directory: Path) -> None:
    """Print the scaling table. `video` must last at least 10 minutes."""
    print("\n| command | time | at 10x | memory | at 10x |\n| --- | --- | --- | --- | --- |")
    commands = {
        scale: prepare_commands(video, work_directory / str(scale), scale) for scale in _SCALES
    }
    for name in commands[1]:
        small, large = (
            measure_command(commands[scale][name], work_directory / f"{scale} {name}")
            for scale in _SCALES
        )
        print(
            f"| `{name}` | {small.seconds:.1f} s | {large.seconds / small.seconds:.2f}x "
            f"| {small.peak_megabytes:.0f} MB "
            f"| {large.peak_megabytes / small.peak_megabytes:.2f}x |",
            flush=True,
        )


def _write_moments(
    path: Path, inputs: list[str], starts: np.ndarray, rng: np.random.Generator
) -> None:
    """Write a 5-second moment with a random score for each of `inputs`, as jsonl."""
    records = (
        {
            "input": name,
            "action": f"action {index % 4}",
            "start": start,
            "end": start + 5,
            "score": rng.random(),
        }
        for index, (name, start) in enumerate(zip(inputs, starts.tolist(), strict=True))
    )
    path.write_bytes(b"\n".join(map(orjson.dumps, records)))
