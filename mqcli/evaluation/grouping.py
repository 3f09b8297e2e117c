"""Grouping, sorting and stacking labelled segments for the metrics."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from mqcli.annotations.types import LabeledSegment
from mqcli.utils.arrays import FloatArray
from mqcli.utils.text import normalize_label


def group_by_class(entries: Iterable[LabeledSegment]) -> defaultdict[str, list[LabeledSegment]]:
    """Group `entries` by normalised label, keeping their order."""
    groups, get_class = defaultdict(list), cache(normalize_label)
    for entry in entries:
        groups[get_class(entry.label)].append(entry)
    return groups


def group_by_video(entries: Iterable[LabeledSegment]) -> defaultdict[str, list[LabeledSegment]]:
    """Group `entries` by video, keeping their order."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.video].append(entry)
    return groups


def sort_by_score(entries: list[LabeledSegment]) -> list[LabeledSegment]:
    """Return `entries` by descending score, breaking ties as the official scripts do."""
    return [entries[index] for index in np.argsort([entry.score for entry in entries])[::-1]]


def stack_segments(entries: Iterable[LabeledSegment]) -> FloatArray:
    """Return the start and end seconds of `entries` as an array with two columns."""
    return np.array([(entry.start_seconds, entry.end_seconds) for entry in entries]).reshape(-1, 2)
