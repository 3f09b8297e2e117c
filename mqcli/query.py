"""The Python API of `mq query` and `mq attention`: inputs -> features -> moments -> results."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from mqcli.annotations.ground_truth import AnnotationFiles, read_annotations, select_subset
from mqcli.annotations.pairing import pair_with_sources
from mqcli.errors import FileError, UsageError
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.sources import Inputs, Source, deduplicate_sources, find_sources
from mqcli.feedback.learner import Learner
from mqcli.feedback.reviewed import (
    ACCEPTED_SCORE,
    Feedback,
    ReviewSelection,
    list_actions,
    load_verdicts,
)
from mqcli.feedback.session import ReviewSession
from mqcli.moments.selection import Selection
from mqcli.results import AttentionMap, Ranking, Result
from mqcli.search.actions import ExemplarSpecs, Texts, parse_actions
from mqcli.search.attention import compute_attention_map
from mqcli.search.backend import Sources, VideoDetections
from mqcli.search.backend_selection import BackendSelector
from mqcli.search.exclusivity import make_exclusive
from mqcli.search.labels import ActionGroups, Labels
from mqcli.utils.concurrency import iter_with_one_blas_thread
from mqcli.utils.filesystem import PathName
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.utils.text import replace_surrogates
from mqcli.utils.times import FULL_RANGE, Time, TimeRange
from mqcli.video.decoder import DEFAULT_DECODER


class Searcher:
    """Finds actions in videos and feature files. Each model is loaded once, on first use.

    An instance is not thread-safe.

    Args:
        weights: A file from `mq train` or `mq import`, to search for its classes. Without it,
            an action can be any text.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        backbone: "siglip2", "slowfast", "hf:OWNER/NAME" or "hf:DIRECTORY". By default it is the
            one that `weights`, or else the first feature file of a search, records.
        backbone_weights: SlowFast's checkpoint file; by default it is downloaded.
        quality: "fast", "balanced" or "best": how densely a video is sampled. By default it is
            "balanced", or what `weights` were trained with.
        decoder: "pyav" or "decord".
        step_seconds: The time between two feature vectors of an external feature file.
        ray: "local" or a cluster's address, to distribute the inputs over its workers.
        progress: Receives each task and its progress.

    Raises:
        FileError: `weights` is not a weights file.
        UsageError: An argument is invalid, or contradicts `weights`.
    """

    def __init__(
        self,
        weights: PathName | None = None,
        *,
        device: str = "auto",
        backbone: str | None = None,
        backbone_weights: PathName | None = None,
        quality: str | None = None,
        decoder: str = DEFAULT_DECODER,
        step_seconds: float | None = None,
        ray: str | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        options = RuntimeOptions(
            device=device,
            backbone=backbone,
            backbone_weights=backbone_weights,
            quality=quality,
            decoder=decoder,
        )
        self._has_weights = bool(weights)
        self._selector = BackendSelector(weights, options, step_seconds, ray, progress)
        self._backend = self._selector.default

    def query(
        self,
        inputs: Inputs,
        actions: Texts = (),
        *,
        like: ExemplarSpecs = (),
        unlike: Texts = (),
        labels: Labels | None = None,
        exclusive: bool = False,
        feedback: Feedback | None = None,
        start: Time | None = None,
        end: Time | None = None,
        top: int | None = None,
        min_score: float | None = None,
        dense: bool = False,
    ) -> Iterator[Result]:
        """Yield a `Result` for each input as it finishes. A failed input sets `Result.error`.

        Args:
            inputs: Videos, feature files or directories, or what `sources` yields.
            actions: The texts to search for. With trained weights, the default is all classes.
            like: Exemplars of the action, such as "image.jpg" or "video.mp4@1:10-1:25".
            unlike: Texts that describe what must not match.
            labels: More actions: each name to report, with its text or texts.
            exclusive: Whether at most one action holds at any time.
            feedback: A verdict file of `mq review`, or its verdicts, to learn from. Without
                `actions`, `labels` and `like`, its actions are searched for.
            start: Where the search starts in each input: seconds, or text such as "1:30".
            end: Where it ends, in the same form.
            top: The maximum number of moments for each action in each input.
            min_score: The minimum score of a moment, from 0 to 1.
            dense: Whether to keep overlapping and low-scoring moments, as evaluation needs.

        Raises:
            UsageError: An argument is invalid, or two contradict each other.
            FileError: An exemplar, `feedback` or a video that it names cannot be read.
        """
        selection = self._create_selection(top, min_score, dense, has_feedback=feedback is not None)
        sources = self._find_sources_in_range(inputs, start, end)
        groups, learner = self._resolve_actions(actions, labels, like, unlike, feedback)
        if learner:
            detections = learner.search(sources)
        else:
            detections = map(groups.merge, self._backend.search(sources, groups.actions))
        results = _build_results(detections, selection, groups, exclusive, learner)
        return iter_with_one_blas_thread(results)

    def rank(
        self,
        inputs: Inputs,
        actions: Texts = (),
        count: int = 10,
        *,
        like: ExemplarSpecs = (),
        unlike: Texts = (),
        labels: Labels | None = None,
        exclusive: bool = False,
        feedback: Feedback | None = None,
        start: Time | None = None,
        end: Time | None = None,
        top: int | None = None,
        min_score: float | None = None,
        dense: bool = False,
    ) -> Ranking:
        """Return the `count` best of the moments that `query` would yield over all `inputs`.

        A search by text skips the windows that cannot hold one of them. The other arguments and
        the errors are those of `query`.
        """
        if count < 1:
            raise UsageError(f"--top-overall must be 1 or more, not {count}")
        selection = self._create_selection(top, min_score, dense, has_feedback=feedback is not None)
        sources = deduplicate_sources(self._find_sources_in_range(inputs, start, end))
        groups, learner = self._resolve_actions(actions, labels, like, unlike, feedback)
        if learner:
            detections = learner.search(sources)
        elif exclusive or not groups.is_one_to_one:  # skipping assumes independent actions
            detections = map(groups.merge, self._backend.search(sources, groups.actions))
        else:
            best = self._backend.search_top_k(sources, groups.actions, selection, count)
            detections = map(groups.merge, best)
        results = _build_results(detections, selection, groups, exclusive, learner)
        return Ranking.from_results(iter_with_one_blas_thread(results), count)

    def start_review(
        self,
        inputs: Inputs,
        actions: Texts = (),
        *,
        like: ExemplarSpecs = (),
        unlike: Texts = (),
        labels: Labels | None = None,
        exclusive: bool = False,
        min_score: float | None = None,
    ) -> ReviewSession:
        """Search all `inputs`, and return a session that rescores them after each verdict.

        The arguments and the errors are those of `query`, but there may be no action yet.
        """
        selection = self._create_selection(None, min_score, dense=False, has_feedback=True)
        groups = ActionGroups([], {}, is_requested=True)
        if actions or labels or like:
            groups = ActionGroups.resolve(self._backend, actions, labels, like, unlike)
        self._backend, sources = self._selector.select(deduplicate_sources(self.sources(inputs)))
        return ReviewSession(
            self._backend, sources, groups, selection, unlike=unlike, is_exclusive=exclusive
        )

    def sources(
        self, inputs: Inputs, annotations: AnnotationFiles = (), subset: str | None = None
    ) -> Iterator[Source | FileError]:
        """Yield each video or feature file in `inputs`, or its error, for `query` or `rank`.

        With `annotations`, yield only the videos or Ego4D clips that they list in `subset`.

        Raises:
            UsageError: `subset` is given without `annotations`.
            FileError: A file of `annotations` cannot be read.
        """
        sources = find_sources(inputs, prefer_videos=self._backend.prefers_videos)
        if subset and not annotations:
            raise UsageError(f"--subset {subset} requires --annotations")
        if not annotations:
            return sources
        videos = read_annotations(annotations)
        pairs = pair_with_sources(select_subset(videos, subset, annotations), sources, videos)
        return (pair if isinstance(pair, FileError) else pair[1] for pair in pairs)

    def attention(
        self, name: PathName, action: str | None = None, *, rank: int = 1
    ) -> AttentionMap:
        """Return the detector's attention for one moment of the video or feature file `name`.

        It is the moment at `rank`, by score, of `action`; without `action`, of all trained classes.

        Raises:
            UsageError: `name` holds several videos, `rank` is out of range, or the detector has
                no attention layers.
            FileError: `name` cannot be searched.
        """
        source, *extra_sources = islice(self.sources(name), 2)
        if isinstance(source, FileError):
            raise source
        if extra_sources:
            raise UsageError(f"{name}: holds several videos; expected one")
        [result] = self.query([source], [action] if action else [], min_score=0)
        if result.error:
            raise result.error
        moments = sorted(result.moments, key=lambda moment: -moment.score)
        if not 1 <= rank <= len(moments):
            raise UsageError(f"--rank is {rank}, but {source.name} has {len(moments)} moments")
        moment = moments[rank - 1]
        [resolved] = self._backend.resolve_actions(parse_actions(moment.action))
        detector_input = self._backend.get_detector_input(source, resolved)
        return compute_attention_map(detector_input, moment, source.video)

    def _create_selection(
        self, top: int | None, min_score: float | None, dense: bool, *, has_feedback: bool
    ) -> Selection:
        if has_feedback and self._has_weights:
            raise UsageError(
                "learning from verdicts needs a search by text; omit --weights, "
                "or train again with: mq train INPUT --annotations verdicts.csv"
            )
        selection_type = ReviewSelection if has_feedback else Selection
        return selection_type(top, min_score, dense, self._backend.default_min_score)

    def _resolve_actions(
        self,
        actions: Texts,
        labels: Labels | None,
        like: ExemplarSpecs,
        unlike: Texts,
        feedback: Feedback | None,
    ) -> tuple[ActionGroups, Learner | None]:
        if feedback is None:
            return ActionGroups.resolve(self._backend, actions, labels, like, unlike), None
        verdicts = load_verdicts(feedback)
        if not (actions or labels or like):
            actions = list_actions(verdicts)
        groups = ActionGroups.resolve(self._backend, actions, labels, like, unlike)
        return groups, Learner.from_verdicts(self._backend, groups, verdicts)

    def _find_sources_in_range(
        self, inputs: Inputs, start: Time | None, end: Time | None
    ) -> Sources:
        time_range = TimeRange.parse(start, end, "--from and --to")
        self._backend, sources = self._selector.select(self.sources(inputs))
        if time_range == FULL_RANGE:
            return sources
        return (
            replace(source, time_range=time_range) if isinstance(source, Source) else source
            for source in sources
        )


def _build_results(
    detections: Iterator[VideoDetections],
    selection: Selection,
    groups: ActionGroups,
    is_exclusive: bool,
    learner: Learner | None,
) -> Iterator[Result]:
    """An action without moments is listed only if it was requested."""
    for name, by_action, error, video in detections:
        if is_exclusive:
            by_action = make_exclusive(by_action, ACCEPTED_SCORE if learner else math.inf)
        result = Result(replace_surrogates(name), {}, error, by_action, video=video)
        yield result.apply_selection(selection, keep_empty=groups.is_requested)
