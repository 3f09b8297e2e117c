"""The public data sets that the bundled weights and the benchmarks use, and their protocols."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import orjson

from mqcli.annotations.ground_truth import read_annotations, select_subset
from mqcli.annotations.pairing import pair_with_sources
from mqcli.annotations.types import LabeledSegment
from mqcli.errors import FileError
from mqcli.features.sources import Source, find_sources
from mqcli.utils.filesystem import read_text
from mqcli.utils.text import normalize_label

_PARAPHRASES_FILE = Path(__file__).with_name("paraphrases.json")


@dataclass(frozen=True)
class DatasetProtocol:
    """Which actions are searched for in which videos, and what counts as a hit."""

    tiou: float = 0.3
    action_pattern: str = ""  # a regular expression that an action must start with
    min_moment_count: int = 1  # of an action, in the subset
    # Each video is searched for all actions of its group of this many consecutive videos.
    group_size: int = 1_000_000
    absent_actions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by video
    annotations: Path | None = None  # if they are not in the data set's directory


PROTOCOLS = {
    "gmdcsa": DatasetProtocol(),
    "gtea": DatasetProtocol(action_pattern="pouring|scooping|spreading|stirring|shaking"),
    "charades": DatasetProtocol(min_moment_count=3),
    "fixed_camera": DatasetProtocol(
        tiou=0.5,
        group_size=1,
        absent_actions={
            "people-detection": ("car", "a dog", "a person sitting"),
            "car-detection": ("person", "a horse", "a bus"),
            "store-aisle-detection": ("car", "a dog", "someone lies on the floor"),
            "worker-zone-detection": ("a bicycle", "a dog", "a worker climbs a ladder"),
        },
    ),
    "extra_camera": DatasetProtocol(
        tiou=0.5, group_size=1, annotations=Path(__file__).with_name("extra_camera_moments.csv")
    ),
    "msrvtt": DatasetProtocol(group_size=4),
    "kinetics": DatasetProtocol(),
    "captaincook4d": DatasetProtocol(group_size=1),
}


class LabeledSource(NamedTuple):
    """A video or its feature file."""

    source: Source
    ground_truth: dict[
        str, list[LabeledSegment]
    ]  # for every action to search for; empty if it is absent


def load_dataset(data_directory: Path, name: str, subset: str) -> list[LabeledSource]:
    """Read `subset` of the data set `name`, a key of PROTOCOLS.

    The data set is `data_directory`/`name`/`subset`, or else `data_directory`/`name`. It holds
    moments.csv or truth.json, and the videos or their features at any depth.

    Raises:
        FileError: The annotations or an annotated video are missing.
    """
    protocol, directory = PROTOCOLS[name], data_directory / name
    directory = directory / subset if (directory / subset).is_dir() else directory
    file_name = "truth.json" if (directory / "truth.json").exists() else "moments.csv"
    annotations = protocol.annotations or directory / file_name
    all_videos = read_annotations(annotations)
    annotated = select_subset(all_videos, subset, annotations)
    counts = Counter(normalize_label(entry.label) for video in annotated for entry in video.moments)
    actions = {
        action
        for action, count in counts.items()
        if count >= protocol.min_moment_count and re.match(protocol.action_pattern, action)
    }
    pairs = []
    sources = find_sources(directory, prefer_videos=False)
    for pair in pair_with_sources(annotated, sources, all_videos):
        if isinstance(pair, FileError):
            raise pair
        pairs.append(pair)
    videos = []
    for group in batched(pairs, protocol.group_size, strict=False):
        present = {normalize_label(entry.label) for video, _ in group for entry in video.moments}
        for video, source in group:
            ground_truth = {
                action: [entry for entry in video.moments if normalize_label(entry.label) == action]
                for action in (
                    *sorted(present & actions),
                    *protocol.absent_actions.get(video.name, ()),
                )
            }
            videos.append(LabeledSource(source, ground_truth))
    return videos


def add_paraphrases(videos: list[LabeledSource]) -> list[LabeledSource]:
    """Return `videos` with each action also under its other wordings, short and long."""
    paraphrases = orjson.loads(read_text(_PARAPHRASES_FILE))
    return [
        video._replace(
            ground_truth={
                text: entries
                for action, entries in video.ground_truth.items()
                for text in (action, *paraphrases.get(action, ()))
            }
        )
        for video in videos
    ]
