"""The record of a video's corrupt time ranges and truncation."""

import math

_MERGE_GAP_SECONDS = 1.0  # ranges that are at most this far apart are merged
_MAX_LISTED_RANGES = 3


class CorruptionReport:
    """The parts of a video that could not be decoded. It is falsy if there are none.

    Its text is stored in feature files, so the wording is part of that format.

    Attributes:
        ranges: (start, end) in seconds, from the first error to the next key frame, at which
            decoding recovers. An open range ends at infinity.
        truncation: A description of the missing end of the file, if any.
    """

    def __init__(self) -> None:
        self.ranges: list[tuple[float, float]] = []
        self.truncation: str | None = None

    def __bool__(self) -> bool:
        return bool(self.ranges or self.truncation)

    def __str__(self) -> str:
        range_texts = [
            f"from {start:.1f} s " + (f"to {end:.1f} s" if end < math.inf else "on")
            for start, end in self.ranges[:_MAX_LISTED_RANGES]
        ]
        if (unlisted_count := len(self.ranges) - len(range_texts)) > 0:
            range_texts.append(f"and in {unlisted_count} more places")
        ranges_text = f"damaged {', '.join(range_texts)}" if range_texts else None
        return "; ".join(filter(None, [ranges_text, self.truncation]))

    def open_range(self, start_seconds: float) -> None:
        """Open a range at `start_seconds`, or reopen the last range if that ends close to it."""
        if self.ranges and start_seconds <= self.ranges[-1][1] + _MERGE_GAP_SECONDS:
            start_seconds = min(start_seconds, self.ranges.pop()[0])
        self.ranges.append((max(start_seconds, 0.0), math.inf))

    def close_range(self, end_seconds: float) -> None:
        """Close the open range at `end_seconds`, if there is one that starts before that."""
        if self.ranges and self.ranges[-1][0] < end_seconds and self.ranges[-1][1] == math.inf:
            self.ranges[-1] = self.ranges[-1][0], end_seconds

    def overlaps_range(self, start_seconds: float, end_seconds: float) -> bool:
        """Return whether any corrupt range overlaps `start_seconds` to `end_seconds`."""
        return any(start < end_seconds and start_seconds < end for start, end in self.ranges)
