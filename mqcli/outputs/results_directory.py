"""`mq query -o DIRECTORY`: one results file per input, skipped if it is up to date."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mqcli.errors import FileError
from mqcli.features.sources import Source
from mqcli.outputs.directory import Manifest, OutputDirectory
from mqcli.outputs.formats import FORMATS, open_results_file
from mqcli.outputs.guard import OutputGuard
from mqcli.outputs.recognition import RESULTS_KIND
from mqcli.results import Result
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import hash_file, hash_key, wrap_os_errors
from mqcli.utils.text import get_choice
from mqcli.utils.versioning import compute_program_digest

_SHA256_HEX_LENGTH = 64
_INCOMPLETE_FINGERPRINT = "-"  # matches no query, so that the next run searches the input again
_MODIFIED_DIGEST = "-"  # matches no content
_TIMESTAMP_TOLERANCE_SECONDS = 2  # a copy of a directory writes its files in any order
# Yields one result for each source, in order.
SearchFunction = Callable[[Iterable[Source | FileError]], Iterator[Result]]


class _OutputJob(NamedTuple):
    input_path: Path
    output: Path
    fingerprint: str  # a hash of everything that the content of `output` depends on


class ResultsDirectory:
    """Writes a file in the format `format_name` for each input, in the directory `path`.

    A file is up to date while all of these are unchanged: its input, the `repr` of `options`, the
    content of `dependency_paths` (such as weights), MQ_PRECISION and mq itself. `skipped_count`
    counts such files. `guard` decides which other files are replaced.

    Raises:
        FileError: A dependency is unreadable, or `path` exists and is not a directory.
    """

    def __init__(
        self,
        path: Path,
        format_name: str,
        options: object,
        guard: OutputGuard,
        dependency_paths: Iterable[Path] = (),
    ) -> None:
        self._guard = guard
        self.skipped_count = 0
        self._format = get_choice("format", format_name, FORMATS)
        digests = list(map(DiskCache().get_content_digest, dependency_paths))
        precision = os.environ.get("MQ_PRECISION")
        self._query_key = compute_program_digest(), digests, precision, format_name, options
        self._directory = OutputDirectory(path, self._format.suffix)
        self._manifest_path = path / ".mq-done"
        self._manifest = Manifest(self._manifest_path)  # values: "<fingerprint> <content digest>"
        # Version 0.3.0 recorded no digests, but appended to the manifest after each file, so a
        # newer file has been edited. The manifest's entry for itself preserves that time.
        self._legacy_timestamp = 0.0
        with suppress(OSError, ValueError):
            recorded_timestamp = self._manifest.get(self._manifest_path)
            self._legacy_timestamp = float(
                recorded_timestamp or self._manifest_path.stat().st_mtime
            )

    def update_files(
        self, sources: Iterable[Source | FileError], search: SearchFunction
    ) -> Iterator[Result]:
        """Search the `sources` that are not up to date, and yield each result once it is written.

        A source whose output file must not be overwritten yields a result with that error.
        """
        pending_jobs: deque[_OutputJob | None] = deque()

        def iter_outdated_sources() -> Iterator[Source | FileError]:
            for source in sources:
                try:
                    job = self._create_job(source) if isinstance(source, Source) else None
                    if job and self._is_up_to_date(job):
                        self.skipped_count += 1
                        continue
                    if job:
                        self._require_replaceable(job.output)
                except FileError as error:
                    source, job = error, None
                pending_jobs.append(job)
                yield source

        for result in search(iter_outdated_sources()):
            if (job := pending_jobs.popleft()) and result.was_searched:
                try:
                    self._require_replaceable(job.output)  # it may have changed during the search
                except FileError as error:
                    result = Result(result.input, {}, error)
                else:
                    self._write_result(result, job)
            yield result

    def _create_job(self, source: Source) -> _OutputJob:
        """Raises FileError if `source` is missing, or another input has its output file."""
        with wrap_os_errors(source.path):
            statuses = [path.stat() for path in source.paths]
        input_id = str(source.path.resolve()) + (f"/{source.dataset}" if source.dataset else "")
        output = self._directory.reserve_path(source.stem_path, input_id)
        if not self._guard.force and (error := self._directory.find_conflict(output, source.path)):
            raise error
        signatures = [(item.st_size, item.st_mtime_ns, item.st_ctime_ns) for item in statuses]
        fingerprint = hash_key((self._query_key, source, input_id, signatures))[:32]
        return _OutputJob(source.path, output, fingerprint)

    def _is_up_to_date(self, job: _OutputJob) -> bool:
        fingerprint, digest = self._get_manifest_entry(job.output)
        if fingerprint != job.fingerprint or not job.output.is_file():
            return False
        # Other content is an edit, which is kept, or the result of a concurrent, different query.
        return digest == hash_file(job.output) or bool(
            self._guard.find_error(job.output, RESULTS_KIND, digest)
        )

    def _require_replaceable(self, output: Path) -> None:
        fingerprint, digest = self._get_manifest_entry(output)
        if fingerprint and not digest and self._legacy_timestamp:
            with suppress(OSError):
                if output.stat().st_mtime > self._legacy_timestamp + _TIMESTAMP_TOLERANCE_SECONDS:
                    digest = _MODIFIED_DIGEST
        if error := self._guard.find_error(output, RESULTS_KIND, digest):
            raise error

    def _write_result(self, result: Result, job: _OutputJob) -> None:
        if self._legacy_timestamp and not self._manifest.get(self._manifest_path):
            self._manifest.record(self._manifest_path, str(self._legacy_timestamp))
        # If the process is killed, the empty entry marks the file as outdated.
        self._manifest.record(job.output, "")
        self._directory.record_input(job.output, job.input_path)
        with open_results_file(job.output, self._guard, has_manifest=True) as file:
            self._format.write([result], file)
        fingerprint = _INCOMPLETE_FINGERPRINT if result.error else job.fingerprint
        self._manifest.record(job.output, f"{fingerprint} {self._guard.last_digest}")

    def _get_manifest_entry(self, output: Path) -> tuple[str, str]:
        """Return the recorded fingerprint and content digest of `output`; each may be empty."""
        fingerprint, _, digest = (self._manifest.get(output) or "").partition(" ")
        # A killed process may have truncated the line.
        return fingerprint, digest if len(digest) == _SHA256_HEX_LENGTH else ""
