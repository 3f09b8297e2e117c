"""The Python API of `mq extract`: videos -> a feature file for each."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mqcli.backbones.registry import DEFAULT_BACKBONE, get_quality, pin_backbone
from mqcli.errors import FileError, MqError
from mqcli.extraction.loader import FeatureLoader, get_corruption_error
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.native_format import FEATURES_FORMAT, read_config_and_digest, save_features
from mqcli.features.sources import Inputs, Source, find_videos
from mqcli.outputs.directory import OutputDirectory
from mqcli.outputs.guard import OutputGuard, OutputKind
from mqcli.runtime.ray_executor import RayExecutor, WorkerFailure
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import PathName, require_regular_file
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.video.decoder import DEFAULT_DECODER

_FEATURES_KIND = OutputKind.from_format(FEATURES_FORMAT)


class Extraction(NamedTuple):
    """The result for one video. A corrupt video has both an `output` and an `error`."""

    input: str
    output: Path | None
    was_done: bool = False  # by an earlier run
    error: MqError | None = None


class _Job(NamedTuple):
    source: Source
    output: Path
    # The provenance of `output`, if it exists.
    existing_config: FeatureConfig | None = None
    existing_digest: str | None = None
    conflict: FileError | None = None  # why `output` must not be replaced, if it is outdated
    force: bool = False


class _Worker:
    """The part of an extraction that can run on another machine. It writes no output."""

    def __init__(self, options: RuntimeOptions, progress: Progress = ignore_progress) -> None:
        self._cache, self._is_quality_given = DiskCache(), bool(options.quality)
        self._loader = FeatureLoader(options, self._cache, progress)

    def run_jobs(
        self, jobs: Iterable[_Job | Extraction]
    ) -> Iterator[tuple[_Job | Extraction, tuple[Features, str] | Extraction]]:
        """Yield each of `jobs` with the result of `run_job`, while the next ones are decoded."""

        def get_source(job: _Job | Extraction) -> Source | None:
            return job.source if isinstance(job, _Job) and not job.existing_config else None

        with self._loader.look_ahead.read_ahead(jobs, get_source) as upcoming_jobs:
            yield from ((job, self.run_job(job)) for job in upcoming_jobs)

    def run_job(self, job: _Job | Extraction) -> tuple[Features, str] | Extraction:
        """Return the features to write and their video's digest, or else the final result."""
        if isinstance(job, Extraction):
            return job
        try:
            snapshot = self._cache.take_snapshot(job.source.path)
            config = job.existing_config
            is_compatible = not config or config.is_compatible_with(self._loader.feature_config)
            if not is_compatible and not job.force:
                cause = f"holds {config}; use another output directory, or pass --force"
                raise FileError(job.output, cause)
            is_current = config and is_compatible and self._has_requested_quality(config)
            if is_current and job.existing_digest == snapshot.digest:
                return Extraction(job.source.name, job.output, was_done=True)
            if job.conflict:
                raise job.conflict
            return self._loader.get_or_extract_features(snapshot), snapshot.digest
        except FileError as error:
            return Extraction(job.source.name, None, error=error)

    def _has_requested_quality(self, config: FeatureConfig) -> bool:
        """Without --quality, features of the best quality are not replaced."""
        quality, requested = get_quality(config), get_quality(self._loader.feature_config)
        return quality == requested or (quality == "best" and not self._is_quality_given)


class Extractor:
    """Extracts features. The backbone is loaded once, when a video first needs it.

    Args:
        backbone: "siglip2", "slowfast", "hf:OWNER/NAME" or "hf:DIRECTORY".
        backbone_weights: SlowFast's checkpoint file; by default it is downloaded.
        quality: "fast", "balanced" (the default) or "best": how densely a video is sampled.
        decoder: "pyav" or "decord".
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        ray: "local" or a cluster's address, to distribute the videos over its workers.
        progress: Receives each task and its progress.

    Raises:
        UsageError: An argument is invalid.
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        backbone_weights: PathName | None = None,
        quality: str | None = None,
        decoder: str = DEFAULT_DECODER,
        device: str = "auto",
        ray: str | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        options = RuntimeOptions(
            device=device,
            backbone=pin_backbone(backbone),  # all workers take one commit
            backbone_weights=backbone_weights,
            quality=quality,
            decoder=decoder,
        )
        self._backbone_weights = backbone_weights
        self._worker = _Worker(options, progress)
        create_worker = partial(_Worker, options)
        self._executor = None if ray is None else RayExecutor(ray, device, create_worker)

    def extract(
        self, inputs: Inputs, folder: PathName, *, force: bool = False
    ) -> Iterator[Extraction]:
        """Write a feature file for each video in `inputs` to the directory `folder`.

        Yields an `Extraction` for each video as it finishes. An up-to-date file is kept.
        `force` permits replacing a file that mq did not write, that is edited or read-only, or that
        holds another feature config or the features of another video.

        Raises:
            FileError: `folder` is a file.
            DownloadError: The backbone cannot be downloaded.
        """
        directory = OutputDirectory(Path(folder), ".safetensors")
        sources, input_paths = find_videos(inputs), [self._backbone_weights]
        if force:  # without it, only feature files are replaced, and no video is one
            sources = iter(source_list := list(sources))
            input_paths += (source.path for source in source_list)
        guard = OutputGuard(input_paths, force=force)
        jobs = (_create_job(source, directory, guard) for source in sources)
        if self._executor:
            outcomes = self._executor.map(_Worker.run_job, jobs)
        else:
            outcomes = self._worker.run_jobs(jobs)
        for job, outcome in outcomes:
            if isinstance(job, Extraction):
                yield job
            elif isinstance(outcome, WorkerFailure):
                yield Extraction(job.source.name, None, error=outcome.to_error(job.source.name))
            elif isinstance(outcome, Extraction):
                yield outcome
            else:
                yield _write_output(job, *outcome, directory, guard)


def _create_job(
    source: Source | FileError, directory: OutputDirectory, guard: OutputGuard
) -> _Job | Extraction:
    """Return the job for `source`, or its result if it has already failed."""
    if isinstance(source, FileError):
        return Extraction(source.path, None, error=source)
    try:
        if not source.is_video:
            raise FileError(source.display_path, "is a feature file, not a video")
        require_regular_file(source.path)
        output = directory.reserve_path(source.stem_path, str(source.path.resolve()))
        guard.clean_directory(output)
        config = digest = None
        with suppress(FileError):
            config, digest = read_config_and_digest(output)
        conflict = guard.find_error(output, _FEATURES_KIND)
        if conflict and not config:
            raise conflict
        if not conflict and not guard.force:
            conflict = directory.find_conflict(output, source.path)
        return _Job(source, output, config, digest, conflict, guard.force)
    except FileError as error:
        return Extraction(source.name, None, error=error)


def _write_output(
    job: _Job, features: Features, digest: str, directory: OutputDirectory, guard: OutputGuard
) -> Extraction:
    try:
        if conflict := guard.find_error(job.output, _FEATURES_KIND):
            raise conflict
        directory.record_input(job.output, job.source.path)
        # Without the digest, the next run decodes a corrupt video again, and reports it again.
        save_features(features, job.output, "" if features.corruption else digest)
    except FileError as error:
        return Extraction(job.source.name, None, error=error)
    corruption_error = get_corruption_error(features, job.source.path)
    return Extraction(job.source.name, job.output, error=corruption_error)
