"""Time and memory measurements, and the rows of the Markdown speed table."""

import os
import resource
import shlex
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import IO, NamedTuple

from shared import Command


class ResourceUsage(NamedTuple):
    """The wall time and peak resident memory of one process."""

    seconds: float
    peak_megabytes: float


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `function` and its wall time in seconds."""
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def measure_cpu_seconds(command: Command, stdout: IO[bytes] | None = None) -> float:
    """Run `command`, and return its user and system time."""
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=stdout, check=True)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    return end.ru_utime - start.ru_utime + end.ru_stime - start.ru_stime


def measure_command(command: Command, cache_directory: Path) -> ResourceUsage:
    """Run `command` with `cache_directory` as MQ_CACHE_DIR. Raises SystemExit if it fails."""
    environment = os.environ | {"MQ_CACHE_DIR": str(cache_directory)}
    # GNU time measures the memory, because a direct child inherits this process's peak.
    peak_path = cache_directory.with_name("peak.txt")
    timed_command = ["time", "-f", "%M", "-o", peak_path, *command]
    status, seconds = time_call(
        lambda: subprocess.call(
            timed_command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    )
    if status:
        raise SystemExit(f"exit status {status}: {shlex.join(map(str, command))}")
    return ResourceUsage(seconds, int(peak_path.read_text()) / 1024)


def measure_median_seconds(commands: Iterable[Command], cache_directory: Path) -> float:
    """Run each of `commands` once, and return their median wall time."""
    return median(measure_command(command, cache_directory).seconds for command in commands)


def print_comparison(
    task: str, mq_seconds: float, peer: str, peer_seconds: float, note: str = ""
) -> None:
    """Print a row with the times of mq and `peer`, and mq's speedup."""
    times = f"{mq_seconds:.3g} s | {peer} | {peer_seconds:.3g} s"
    print(f"| {task} | {times} | {peer_seconds / mq_seconds:.2f}x | {note} |", flush=True)


def print_skipped(task: str, missing_option: str) -> None:
    """Print a row for a `task` that was not run."""
    print(f"| {task} | | skipped: no {missing_option} | | | |", flush=True)
