"""Matching a text to a class name, by the overlap of their word stems."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import snowballstemmer

from mqcli.errors import UsageError
from mqcli.utils.text import normalize_label

_STOP_WORD_STEMS = {
    "a", "an", "and", "are", "at", "e", "eg", "etc", "for", "from", "g", "her", "his", "in", "into",
    "is", "my", "of", "on", "or", "peopl", "person", "some", "someon", "the", "their", "to",
    "with",
}  # fmt: skip
_ANTONYM_PAIRS = [
    {"on", "off"}, {"in", "out"}, {"up", "down"}, {"open", "close"}, {"start", "stop"},
    {"push", "pull"}, {"left", "right"}, {"enter", "exit"}, {"load", "unload"}, {"sit", "stand"},
]  # fmt: skip


class _Overlap(NamedTuple):
    """The fractions of two sets of stems that are in both. Ordered by `of_action` first."""

    of_action: float
    of_class: float


def find_closest_class(action: str, classes: Sequence[str]) -> str:
    """Return the name in `classes` that equals `action`, or else shares the most words with it.

    That name must have more than half of the words of `action`. Of several, the shortest wins.

    Raises:
        UsageError: No class qualifies, or two do equally. The message lists the nearest three.
    """
    for normalize in (str, normalize_label):
        if matches := [name for name in classes if normalize(name) == normalize(action)]:
            return matches[0]
    action_stems = _extract_stems(action)
    overlaps = {name: _compute_overlap(action_stems, _extract_stems(name)) for name in classes}

    def get_sort_key(name: str) -> tuple[_Overlap, float]:
        matcher = SequenceMatcher(None, normalize_label(action), normalize_label(name))
        return overlaps[name], matcher.ratio()

    nearest = sorted(classes, key=get_sort_key, reverse=True)
    best, *runners_up = (overlaps[name] for name in nearest[:2])
    is_ambiguous = any(
        second.of_action == best.of_action and (second == best or best.of_class <= 0.5)
        for second in runners_up
    )
    if best.of_action <= 0.5 or is_ambiguous:
        names = "; ".join(nearest[:3])
        raise UsageError(f'--action "{action}" matches no single class; nearest: {names}')
    return nearest[0]


def _compute_overlap(action_stems: set[str], class_stems: set[str]) -> _Overlap:
    """Stop words do not count. The overlap is zero if each side has one of two antonyms."""
    for pair in _ANTONYM_PAIRS:
        in_action, in_class = pair & action_stems, pair & class_stems
        if in_action and in_class and in_action.isdisjoint(in_class):
            return _Overlap(0.0, 0.0)
    action_words, class_words = action_stems - _STOP_WORD_STEMS, class_stems - _STOP_WORD_STEMS
    count = len(action_words & class_words)
    return _Overlap(count / max(len(action_words), 1), count / max(len(class_words), 1))


def _extract_stems(text: str) -> set[str]:
    spaced_text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)  # splits camel case, as in GolfSwing
    words = re.findall(r"\w+", normalize_label(spaced_text))
    return set(snowballstemmer.stemmer("english").stemWords(words))
