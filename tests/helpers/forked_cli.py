"""Runs `mq` in processes forked from a server that has imported torch, which saves seconds each.

The server starts on first use and keeps that module's backbone, so use it only with the tiny one.
"""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "mqcli.query", "mqcli.extractor", "mqcli.cli.main"])


class ForkedMq:
    """A running `mq` command. The module-level function `prepare` is first called in the child."""

    def __init__(self, *arguments, prepare=None, environment=None):
        self._arguments = ["mq", *map(str, arguments)]
        self._output_directory = TemporaryDirectory()
        self._outputs = [Path(self._output_directory.name, name) for name in ("stdout", "stderr")]
        self.process = _CONTEXT.Process(
            target=_run_main,
            args=(self._arguments, dict(environment or os.environ), self._outputs, prepare),
            daemon=True,
        )
        self.process.start()

    def wait(self, timeout=120):
        """Return the `CompletedProcess`, and assert that it printed no traceback."""
        self.process.join(timeout)
        if self.process.is_alive():
            self.process.kill()
            raise TimeoutError(f"{self._arguments} did not exit in {timeout} s")
        with self._output_directory:
            stdout, stderr = (path.read_text() for path in self._outputs)
        assert "Traceback" not in stderr, stderr
        return CompletedProcess(self._arguments, self.process.exitcode, stdout, stderr)


def run_forked_mq(*arguments, **options):
    """Run a `ForkedMq` to completion, in the current directory."""
    return ForkedMq(*arguments, **options).wait()


def _run_main(arguments, environment, output_paths, prepare):
    from mqcli.cli.main import main

    for descriptor, path in enumerate(output_paths, 1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    if prepare:
        prepare()
    main()
