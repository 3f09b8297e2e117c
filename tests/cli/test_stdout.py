"""Standard output as a real file descriptor, which takes a subprocess."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cli.constants import ACTION, MQ_EXECUTABLE, QUERY_ARGUMENTS, VIDEO

pytestmark = pytest.mark.usefixtures("warm_cache")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_terminal_gets_table_with_timeline(no_color):
    master_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(
        [MQ_EXECUTABLE, *QUERY_ARGUMENTS], stdout=terminal_fd, env=environment, check=True
    )
    output = os.read(master_fd, 10_000).decode()
    os.close(terminal_fd)
    os.close(master_fd)
    assert all(text in output for text in ("Score", ACTION, "0:00 to 0:04", "█"))
    assert ("\x1b[" in output) == (not no_color)


@pytest.mark.parametrize("options", [[], ["--format", "table"], ["--format", "html"], ["--help"]])
def test_closed_pipe_exits_silently(options):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [MQ_EXECUTABLE, *QUERY_ARGUMENTS, *options]
    process = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_prints_one_error_line():
    command = [MQ_EXECUTABLE, *QUERY_ARGUMENTS]
    with Path("/dev/full").open("w") as device:
        process = subprocess.run(command, stdout=device, stderr=subprocess.PIPE)
    assert process.returncode == 1
    assert process.stderr == b"mq: standard output: no space left on device\n"


def test_output_is_utf8_in_any_locale(run_mq, tmp_path):
    names = [shutil.copy(VIDEO, tmp_path / name).name for name in ("厨房.mp4", "\udcff.mp4")]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_mq("query", *names, "-a", ACTION, cwd=tmp_path, env=environment)
    input_names = [json.loads(line)["input"] for line in process.stdout.splitlines()]
    assert input_names == ["厨房.mp4", "\ufffd.mp4"]
