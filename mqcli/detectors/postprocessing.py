"""Post-processing of a detector's proposals into ranked moments. All times are in steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mqcli.errors import MqError
from mqcli.moments.batched_nms import (
    THESIS_MOMENT_COUNT,
    CandidateBatch,
    apply_batched_lazy_nms,
    apply_batched_soft_nms,
    select_top_k,
)
from mqcli.moments.moments import Moments
from mqcli.moments.nms import MIN_LENGTH_STEPS
from mqcli.moments.selection import UNCALIBRATED_MIN_SCORE
from mqcli.utils.arrays import DeviceArray, get_namespace

if TYPE_CHECKING:
    from mqcli.detectors.heads.base import Proposals

_MOMENTS_PER_CLASS = 5
_SOFT_NMS_SIGMA = 2.0
_SHARP_SIGMA = 0.1
_ACTIONFORMER_PRE_NMS_TOP_K = 5000  # per level

MAX_FRAGMENT_GAP_STEPS = 2.0  # fragments with at most this gap or overlap are adjacent
_MIN_SEED_SCORE = 0.02  # of the fragment that a merge starts from
_MIN_FRAGMENT_SCORE_RATIO = 0.2  # relative to the seed's score
_MERGED_FRAGMENT_DECAY = 0.1


class ProposalBatch(NamedTuple):
    """The proposals of several windows, as NumPy arrays or as tensors on one device."""

    segments: DeviceArray  # (windows, proposals, 2), in float64
    scores: DeviceArray  # (windows, proposals, classes); 0 for padding
    level_counts: Sequence[int]  # the number of proposals from each level, in order
    end_steps: DeviceArray  # (windows,): the upper bound of a moment's end

    @staticmethod
    def from_proposals(proposals: Proposals, end_steps: Sequence[int]) -> ProposalBatch:
        """Zero the padding of `proposals`. They stay on a CUDA device, and otherwise become arrays.

        NumPy has less overhead per operation than torch on a CPU, and MPS has no float64.

        Raises:
            MqError: a segment or a score is NaN.
        """
        segments, scores = (tensor.where(proposals.mask[..., None], 0) for tensor in proposals[:2])
        if segments.isnan().any() | scores.sum().isnan():
            raise MqError(
                "the detector overflowed and returned NaN; "
                "check that the features have the same scale as its training features"
            )
        segment_array, score_array, ends = (
            tensor if tensor.is_cuda else tensor.cpu().numpy()
            for tensor in (segments, scores, segments.new_tensor(end_steps))
        )
        xp = get_namespace(segment_array)
        segment_array = xp.asarray(segment_array, dtype=xp.float64)
        return ProposalBatch(segment_array, score_array, proposals.level_counts, ends)

    @property
    def max_moment_count(self) -> int:
        """The number of moments to keep in a window, which grows with the class count."""
        return max(THESIS_MOMENT_COUNT, _MOMENTS_PER_CLASS * self.scores.shape[2])

    def clip_to_windows(self, min_steps: float = MIN_LENGTH_STEPS) -> CandidateBatch:
        """Clip the segments to [0, `end_steps`], and exclude those shorter than `min_steps`."""
        segments = self.segments.clip(min=0).clip(max=self.end_steps[:, None, None])
        return CandidateBatch.from_proposals(segments, self.scores, min_steps)


def _decode_thesis(proposals: ProposalBatch) -> list[Moments]:
    """NMS, then Soft-NMS. Very short segments suppress others before they are dropped."""
    return [
        moments[moments.ends - moments.starts >= MIN_LENGTH_STEPS]
        for moments in apply_batched_lazy_nms(proposals.clip_to_windows(min_steps=1e-6))
    ]


def _decode_nms(proposals: ProposalBatch) -> list[Moments]:
    candidates = proposals.clip_to_windows()
    return apply_batched_lazy_nms(candidates, proposals.max_moment_count, use_soft_nms=False)


def _decode_soft_nms(proposals: ProposalBatch, sigma: float = _SOFT_NMS_SIGMA) -> list[Moments]:
    return apply_batched_soft_nms(proposals.clip_to_windows(), proposals.max_moment_count, sigma)


def _decode_actionformer(proposals: ProposalBatch) -> list[Moments]:
    """Soft-NMS with the values of ActionFormer's Ego4D configuration. Clipping comes last."""
    bounds = pairwise(accumulate(proposals.level_counts, initial=0))
    level_scores = [_zero_low_scores(proposals.scores[:, start:end]) for start, end in bounds]
    scores = get_namespace(proposals.scores).concat(level_scores, axis=1)
    candidates = CandidateBatch.from_proposals(proposals.segments, scores, min_steps=0.05)
    window_moments = apply_batched_soft_nms(candidates, limit=2000, sigma=0.9, min_score=0.001)
    return [
        replace(moments, segments=moments.segments.clip(0, end_step))
        for moments, end_step in zip(window_moments, proposals.end_steps.tolist(), strict=True)
    ]


def _zero_low_scores(scores: DeviceArray) -> DeviceArray:
    """Keep the top `_ACTIONFORMER_PRE_NMS_TOP_K` of each window's `scores`, with their ties."""
    xp, flat_scores = get_namespace(scores), scores.reshape(len(scores), -1)
    indices = xp.argsort(-flat_scores)[:, :_ACTIONFORMER_PRE_NMS_TOP_K][:, -1]
    thresholds = flat_scores[xp.arange(len(scores), device=scores.device), indices]
    return scores * (scores >= thresholds[:, None, None])


def _decode_sharp(proposals: ProposalBatch) -> list[Moments]:
    return list(map(_lower_duplicate_scores, _decode_soft_nms(proposals, _SHARP_SIGMA)))


def _lower_duplicate_scores(ranked: Moments) -> Moments:
    """Scale each low score by its ratio to its class's best.

    Most low scores are duplicate proposals for an action that occurs once. Scores above the
    default threshold are unchanged, so a better occurrence never removes another from the output.
    """
    _, best_indices, inverse = np.unique(ranked.labels, return_index=True, return_inverse=True)
    best_scores = ranked.scores[best_indices[inverse]].clip(max=UNCALIBRATED_MIN_SCORE)
    return replace(ranked, scores=ranked.scores * (ranked.scores / best_scores).clip(max=1))


def _decode_joined(proposals: ProposalBatch) -> list[Moments]:
    return [
        _join_fragments(fragments.sort_by_score())[: proposals.max_moment_count]
        for fragments in _decode_sharp(proposals)
    ]


def _join_fragments(fragments: Moments) -> Moments:
    """Merge adjacent `fragments` of one class. They and the result are sorted by score.

    A detector that was trained on few moments ends a moment at every shot boundary.
    """
    starts, ends = fragments.starts, fragments.ends
    scores, merged = fragments.scores.copy(), []
    is_unused = np.ones(len(fragments), bool)
    for seed in np.flatnonzero(fragments.scores >= _MIN_SEED_SCORE):
        if not is_unused[seed]:
            continue
        is_unused[seed] = False
        (start, end), label, score = fragments.segments[seed], fragments.labels[seed], scores[seed]
        is_eligible = fragments.labels == label
        is_eligible &= fragments.scores >= _MIN_FRAGMENT_SCORE_RATIO * score
        members = [seed]
        while True:
            gaps = starts.clip(min=start) - ends.clip(max=end)  # negative for an overlap
            is_adjacent = abs(gaps) <= MAX_FRAGMENT_GAP_STEPS
            is_extension = ends - starts + gaps.clip(max=0) >= MAX_FRAGMENT_GAP_STEPS
            can_merge = is_unused & is_eligible & is_adjacent & is_extension
            if not can_merge.any():
                break
            members.append(index := can_merge.argmax())
            is_unused[index] = False
            start, end = min(start, starts[index]), max(end, ends[index])
        if len(members) > 1:
            merged.append(Moments.from_segments([start, end], score, label))
            scores[members] *= _MERGED_FRAGMENT_DECAY
    return Moments.concatenate([*merged, replace(fragments, scores=scores)]).sort_by_score()


def _decode_top_k(proposals: ProposalBatch) -> list[Moments]:
    return select_top_k(proposals.clip_to_windows(), proposals.max_moment_count)


# The keys are the values of `ModelSpec.decoding`. A function returns the moments of each window.
DECODINGS: dict[str, Callable[[ProposalBatch], list[Moments]]] = {
    "thesis": _decode_thesis,
    "nms": _decode_nms,
    "soft-nms": _decode_soft_nms,
    "sharp": _decode_sharp,
    "joined": _decode_joined,
    "actionformer": _decode_actionformer,
    "none": _decode_top_k,
}
