"""Splitting features into overlapping windows of a detector's input length."""

from dataclasses import dataclass

from mqcli.utils.arrays import FloatArray


@dataclass(frozen=True)
class Window:
    """Consecutive steps of a video's features, from `start_step` on."""

    embeddings: FloatArray  # (steps, feature_dim)
    start_step: int

    @property
    def end_step(self) -> int:
        """The exclusive end."""
        return self.start_step + len(self.embeddings)


def compute_window_spans(
    step_count: int, window_steps: int, overlap_ratio: float
) -> list[tuple[int, int]]:
    """Return the start and exclusive end of the windows that cover `step_count` steps.

    Adjacent windows overlap by `overlap_ratio` of `window_steps`. The last is shifted back to end
    at `step_count`, so a window is shorter than `window_steps` only if the whole input is.
    """
    stride = window_steps - int(window_steps * overlap_ratio)
    last_start = max(step_count - window_steps, 0)
    starts = [*range(0, last_start, stride), last_start]
    return [(start, min(start + window_steps, step_count)) for start in starts]


def split_into_windows(
    embeddings: FloatArray, window_steps: int, overlap_ratio: float
) -> list[Window]:
    """Return views of `embeddings` over the spans of `compute_window_spans`."""
    spans = compute_window_spans(len(embeddings), window_steps, overlap_ratio)
    return [Window(embeddings[start:end], start) for start, end in spans]
