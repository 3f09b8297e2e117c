"""Comparing the segments of search results."""

import pytest


def get_segments(results):
    """Return the (start, end) of the moments of `results`, in their order."""
    return [(moment.start, moment.end) for result in results for moment in result.moments]


def approx_segment(start, end, tolerance_seconds=0.6):
    return pytest.approx((start, end), abs=tolerance_seconds)
