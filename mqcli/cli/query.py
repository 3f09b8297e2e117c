"""`mq query`."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from mqcli.backbones.registry import pin_backbone
from mqcli.cli import options, search_options
from mqcli.cli.action_hints import find_misplaced_actions, format_action_hint
from mqcli.cli.annotation_options import AnnotationFps, Columns, apply_read_options
from mqcli.cli.console import (
    configure_logging,
    print_message,
    print_write_counts,
    track_progress,
)
from mqcli.cli.query_output import Destination, QueryStats, print_empty_message
from mqcli.cli.search_options import make_search_option
from mqcli.errors import FileError, UsageError
from mqcli.features.sources import Inputs, Source
from mqcli.moments.selection import DEFAULT_MIN_SCORE, UNCALIBRATED_MIN_SCORE
from mqcli.outputs.formats import FORMATS
from mqcli.outputs.guard import OutputGuard
from mqcli.outputs.recognition import RESULTS_KIND
from mqcli.results import Result
from mqcli.search.actions import Exemplar, read_actions
from mqcli.utils.filesystem import PathName
from mqcli.utils.progress import ignore_progress
from mqcli.video.decoder import DEFAULT_DECODER

_OUTPUT_PANEL = "Output"
_make_output_option = partial(Option, rich_help_panel=_OUTPUT_PANEL)

_Feedback = Annotated[
    Path | None,
    make_search_option(metavar="FILE", description="Learn from a verdict file of mq review."),
]
_StartTime = Annotated[
    str | None,
    make_search_option(
        "--from", metavar="TIME", description="Start of the search, such as 90 or 1:30."
    ),
]
_EndTime = Annotated[
    str | None, make_search_option("--to", metavar="TIME", description="End of the search.")
]
_Annotations = Annotated[
    list[Path] | None,
    make_search_option(
        metavar="FILE",
        description="Search only the videos or Ego4D clips listed in FILE. Repeatable.",
    ),
]
_Subset = Annotated[
    str | None,
    make_search_option(metavar="NAME", description="Use only this subset of --annotations."),
]
_Top = Annotated[
    int | None,
    _make_output_option(metavar="N", description="At most N moments per input and action."),
]
_TopOverall = Annotated[
    int | None,
    _make_output_option(
        metavar="N", description="Rank the N best moments of all inputs and actions."
    ),
]
_MinScore = Annotated[
    float | None,
    _make_output_option(
        metavar="SCORE",
        description="Omit moments that score lower; from 0 to 1.",
        show_default=(
            f"{DEFAULT_MIN_SCORE}; {UNCALIBRATED_MIN_SCORE} with uncalibrated --weights; "
            "0 with --dense"
        ),
    ),
]
_Dense = Annotated[
    bool,
    _make_output_option(
        "--dense", description="Include overlapping moments, as benchmarks expect."
    ),
]
_FormatName = Annotated[
    str | None,
    options.make_choice_option(
        "Output format",
        FORMATS,
        "--format",
        default_text="table; jsonl in a pipe",
        panel=_OUTPUT_PANEL,
    ),
]
_OutputPath = Annotated[
    str | None,
    _make_output_option(
        "--output",
        "-o",
        metavar="PATH",
        description="A file (its extension selects the format), or a directory for one per input.",
    ),
]
_Force = Annotated[bool, options.make_force_option(rich_help_panel=_OUTPUT_PANEL)]


def run_query(
    inputs: options.InputNames,
    actions: search_options.Actions = None,
    actions_file: search_options.ActionsFile = None,
    labels: search_options.Labels = None,
    exclusive: search_options.Exclusive = False,
    feedback: _Feedback = None,
    like: search_options.Exemplars = None,
    unlike: search_options.NegativeQueries = None,
    start: _StartTime = None,
    end: _EndTime = None,
    weights: options.Weights = None,
    annotations: _Annotations = None,
    subset: _Subset = None,
    columns: Columns = None,
    annotation_fps: AnnotationFps = None,
    top: _Top = None,
    top_overall: _TopOverall = None,
    min_score: _MinScore = None,
    dense: _Dense = False,
    format_name: _FormatName = None,
    output: _OutputPath = None,
    force: _Force = False,
    device: options.Device = "auto",
    backbone: options.BackboneName = None,
    backbone_weights: options.BackboneWeights = None,
    quality: options.Quality = None,
    decoder: options.Decoder = DEFAULT_DECODER,
    step_seconds: options.StepSeconds = None,
    ray: options.Ray = None,
    quiet: options.Quiet = False,
) -> None:
    """Find when actions happen in videos.

    \b
    Examples:
      mq query kitchen.mp4 --action "cut vegetables"
      mq query kitchen.mp4 -a "cut vegetables" --not "cut bread" -o report.html
      mq query footage/ -a "a dog jumps" --top-overall 10
      mq query match.mp4 --like training.mp4@1:10-1:25 --from 45:00
      mq query day2/ --label "fall=a person falls" --feedback verdicts.csv
    """
    from mqcli.annotations.verdicts import read_verdicts
    from mqcli.query import Searcher
    from mqcli.search.labels import parse_labels

    progress = configure_logging(quiet)
    destination = Destination.parse(output, format_name)
    exemplar_paths = [Exemplar.parse(spec).path for spec in like or ()]
    dependency_paths = [path for path in (weights, backbone_weights, *exemplar_paths) if path]
    verdicts = read_verdicts(feedback) if feedback else None
    reviewed_paths = sorted({verdict.video for verdict in verdicts or ()})
    dependency_paths += (path for path in reviewed_paths if path.is_file())
    input_paths: list[PathName | None] = [
        *inputs,
        *dependency_paths,
        actions_file,
        feedback,
        *(annotations or ()),
    ]
    destination.validate(is_ranking=top_overall is not None)
    if destination.file:  # an early check, which needs no model
        OutputGuard(input_paths, force=force).validate(destination.file, RESULTS_KIND)
    misplaced_actions = find_misplaced_actions(inputs)
    if misplaced_actions and not (actions or actions_file or labels or like or weights or feedback):
        raise UsageError(f"no action to search for; {format_action_hint(misplaced_actions)}")

    searcher = Searcher(
        weights,
        device=device,
        backbone=backbone,
        backbone_weights=backbone_weights,
        quality=quality,
        decoder=decoder,
        step_seconds=step_seconds,
        ray=ray,
        progress=progress,
    )
    query_options: dict[str, Any] = {
        "actions": [*(actions or ()), *(read_actions(actions_file) if actions_file else ())],
        "labels": parse_labels(labels or ()),
        "exclusive": exclusive,
        "feedback": verdicts,
        "like": like or (),
        "unlike": unlike or (),
        "start": start,
        "end": end,
        "top": top,
        "min_score": min_score,
        "dense": dense,
    }

    def search(sources: Inputs) -> Iterator[Result]:
        return searcher.query(sources, **query_options)

    # Paths from standard input are searched as they arrive. Only --force could replace a video, so
    # with it all inputs must be known first.
    is_incremental = "-" in inputs and not force
    input_names: Iterable[str] = options.expand_stdin_inputs(inputs)
    if not is_incremental:
        input_paths += (input_names := list(input_names))
    all_sources: Iterable[Source | FileError] = searcher.sources(
        input_names, apply_read_options(annotations, columns, annotation_fps), subset
    )
    if not is_incremental:
        all_sources = list(all_sources)
        input_paths += (source.path for source in all_sources)
    guard = OutputGuard(input_paths, force=force)
    if destination.file:
        guard.validate(destination.file, RESULTS_KIND)
    # Results that stream to a terminal show the progress themselves.
    input_progress = ignore_progress if destination.is_terminal and not top_overall else progress
    stats = QueryStats(misplaced_actions)
    sources = track_progress(all_sources, input_progress)
    with closing(sources):
        if destination.directory:
            from mqcli.outputs.results_directory import ResultsDirectory

            directory = ResultsDirectory(
                destination.directory,
                destination.format_name,
                options=(
                    backbone if weights else pin_backbone(backbone),
                    quality,
                    device,
                    decoder,
                    query_options,
                ),
                guard=guard,
                dependency_paths=dependency_paths,
            )
            for result in directory.update_files(sources, search):
                stats.add_result(result)
            if not quiet:
                print_write_counts(
                    destination.directory, stats.searched_count, directory.skipped_count
                )
        elif top_overall is None:
            destination.write_results(lambda: map(stats.add_result, search(sources)), stats, guard)
        else:
            rank = partial(searcher.rank, sources, count=top_overall, **query_options)
            destination.write_results(lambda: stats.add_ranking(rank()), stats, guard)

    if stats.searched_count and not quiet:
        if destination.format.is_submission and not dense:
            print_message(
                "low-scoring and overlapping moments are omitted; benchmarks need --dense"
            )
        elif not stats.moment_count:
            print_empty_message(destination, top, top_overall, dense or min_score == 0)
    raise typer.Exit(1 if stats.error_reporter.has_errors else 0)
