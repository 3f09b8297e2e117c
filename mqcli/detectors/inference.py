"""Running a detector on features of any length, in overlapping windows."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, chain, islice

import torch

from mqcli.detectors.model import Detector
from mqcli.detectors.postprocessing import DECODINGS, ProposalBatch
from mqcli.detectors.rescoring import Evidence, rescore_moments
from mqcli.detectors.sequence_model import SequenceModel
from mqcli.detectors.text_prior import TextPrior, TextSearch
from mqcli.features.features import Features
from mqcli.features.pooling import pool_steps
from mqcli.features.windows import split_into_windows
from mqcli.moments.merging import merge_windows
from mqcli.moments.moments import Moments
from mqcli.runtime.devices import map_batches
from mqcli.runtime.memory import run_with_oom_fallback
from mqcli.utils.arrays import FloatArray
from mqcli.utils.concurrency import get_core_count

# Steps in one batch, including padding.
_CPU_BATCH_STEPS = 1024
_MPS_BATCH_STEPS = 32768
_MAX_CUDA_BATCH_STEPS = 262144  # NMS launches as many kernels for this as for one window
_CUDA_BYTES_PER_STEP = 2**17  # about three times what ReMoT Small needs in float32
_BATCHES_PER_CORE = 4


def get_saturating_video_count(step_count: int, device: torch.device) -> int:
    """Return how many videos of `step_count` steps saturate `device` in a `detect_moments` call."""
    batch_steps = _get_batch_step_count(device)
    batch_count = _BATCHES_PER_CORE * get_core_count() if device.type == "cpu" else 1
    if videos_per_batch := batch_steps // step_count:
        return batch_count * videos_per_batch
    return max(batch_count * batch_steps // step_count, 1)


def detect_moments(
    videos: Sequence[Features], detector: Detector, search_text: TextSearch | None = None
) -> list[Moments]:
    """Return each video's moments of all classes, in seconds, with no score threshold.

    Without `spec.rescoring`, they are the network's. A text prior needs `search_text`.

    Raises:
        MqError: the detector's output contains NaN.
    """
    spec, results = detector.spec, []
    if weights := spec.rescoring:
        all_evidence = collect_evidence(videos, detector, search_text)
        detections = (rescore_moments(evidence, weights) for evidence in all_evidence)
    else:
        detections = (moments for _, moments in _run_network(videos, detector))
    for video, ranked in zip(videos, detections, strict=True):
        moments = video.timeline.pool(spec.pooling_steps).to_seconds(ranked)
        results.append(moments[moments.ends > moments.starts])
    return results


def collect_evidence(
    videos: Sequence[Features], detector: Detector, search_text: TextSearch | None = None
) -> Iterator[Evidence]:
    """Yield what each part of `detector` finds in each video, in pooled steps.

    Raises:
        MqError: the detector's output contains NaN.
    """
    spec = detector.spec
    sequence_arrays, text_arrays = detector.sequence.get_arrays(), detector.text.get_arrays()
    for video, (embeddings, moments) in zip(videos, _run_network(videos, detector), strict=True):
        posteriors = text = None
        if sequence_arrays:
            posteriors = SequenceModel(**sequence_arrays).compute_posteriors(embeddings)
        if text_arrays and search_text:
            text = TextPrior(**text_arrays).collect_evidence(video, spec.classes, search_text)
        yield Evidence(
            moments,
            posteriors,
            text and text.pool(spec.pooling_steps),
            sequence_arrays.get("exclusivity"),
        )


def _run_network(
    videos: Sequence[Features], detector: Detector
) -> Iterator[tuple[FloatArray, Moments]]:
    """Yield each video's pooled features and moments. Windows of different videos share batches."""
    spec = detector.spec
    inputs = [pool_steps(video.embeddings, spec.pooling_steps) for video in videos]
    video_windows = [split_into_windows(x, spec.clip_steps, spec.clip_overlap) for x in inputs]
    all_windows = [window.embeddings for window in chain.from_iterable(video_windows)]
    window_moments = _detect_in_windows(all_windows, detector)
    for embeddings, windows in zip(inputs, video_windows, strict=True):
        spans = [(window.start_step, window.end_step) for window in windows]
        yield embeddings, merge_windows(list(islice(window_moments, len(windows))), spans)


def _get_batch_step_count(device: torch.device) -> int:
    if device.type == "cuda":
        memory_bytes = torch.cuda.get_device_properties(device).total_memory
        return min(memory_bytes // _CUDA_BYTES_PER_STEP, _MAX_CUDA_BATCH_STEPS)
    return _CPU_BATCH_STEPS if device.type == "cpu" else _MPS_BATCH_STEPS


def _detect_in_windows(windows: list[FloatArray], detector: Detector) -> Iterator[Moments]:
    padded_steps = detector.get_padded_step_count(max(map(len, windows), default=1))
    batch_steps = _get_batch_step_count(detector.device)
    batches = list(batched(windows, max(batch_steps // padded_steps, 1), strict=False))
    detect_in_batch = partial(run_with_oom_fallback, partial(_detect_in_batch, detector))
    return chain.from_iterable(map_batches(detect_in_batch, batches, detector.device))


@torch.inference_mode()
def _detect_in_batch(detector: Detector, windows: Sequence[FloatArray]) -> list[Moments]:
    # The thesis's code clips moments to the start of the last step.
    end_steps = [len(window) - detector.spec.zero_pad_clips for window in windows]
    proposals = ProposalBatch.from_proposals(detector.predict(windows).to_proposals(), end_steps)
    return DECODINGS[detector.spec.decoding](proposals)
