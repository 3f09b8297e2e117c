"""Pairing annotated videos and clips with input files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from mqcli.annotations.types import VideoAnnotation
from mqcli.annotations.video_names import match_video_names
from mqcli.errors import FileError
from mqcli.features.sources import Source, deduplicate_sources
from mqcli.utils.text import format_list


def pair_with_sources(
    videos: Iterable[VideoAnnotation],
    sources: Iterable[Source | FileError],
    all_videos: Sequence[VideoAnnotation],
) -> Iterator[tuple[VideoAnnotation, Source] | FileError]:
    """Yield each of `videos` with its source, preferring a feature file to a video.

    `videos` is a selection of `all_videos`, and never takes the file of another of those.
    A clip that has no file is paired with a span of its parent video. Also yields the errors in
    `sources`, an error for each ambiguous match, and one last error for all unmatched videos.
    """
    sources_by_name = {}
    for source in deduplicate_sources(sources):
        if isinstance(source, FileError):
            yield source
        else:
            sources_by_name[source.name] = source
    annotated_names = (name for video in all_videos for name in (video.name, video.parent_video))
    matches = match_video_names(annotated_names, sources_by_name)

    missing_names = []
    for video in videos:
        match = matches.get(video.name) or matches.get(video.parent_video)
        if match is None:
            missing_names.append(video.parent_video)
        elif isinstance(match, FileError):
            yield match
        elif video.name in matches:
            yield video, replace(sources_by_name[match], annotated_seconds=video.duration_seconds)
        else:
            parent, name, span = sources_by_name[match], video.name, video.span_seconds
            yield video, replace(parent, name=name, stem_path=PurePath(name), span_seconds=span)
    if missing_names:
        display_names = format_list(list(dict.fromkeys(missing_names)))
        yield FileError(display_names, "annotated, but not among the inputs")
