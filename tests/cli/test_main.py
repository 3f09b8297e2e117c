import errno
import os
import signal
import subprocess
import sys

import pytest

from mqcli.cli import stdout
from mqcli.cli.app import _expand_wildcards
from tests.cli.constants import ROOT

INTERRUPT_IMPORT_SCRIPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
number = int(sys.argv.pop())
def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == "typer":
        signal.raise_signal(number)
sys.addaudithook(interrupt_import)
from mqcli.cli.main import main
main()
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_start_up_exits_silently(signal_number):
    command = [sys.executable, "-c", INTERRUPT_IMPORT_SCRIPT, str(signal_number)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    process = subprocess.run(command, capture_output=True, env=environment)
    assert (process.returncode, process.stderr) == (128 + signal_number, b"")


def test_closed_stdin_prints_one_line(run_mq, tmp_path):
    process = run_mq("cut", "-", "-o", tmp_path, preexec_fn=lambda: os.close(0))
    assert (process.returncode, process.stderr) == (1, "mq: standard input: is closed\n")


def test_wildcards_expand_in_paths_but_not_in_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    options = ["-a", "*", "--not", "?.mp4", "--action=*", "-o", "out/"]
    assert list(_expand_wildcards(["*.mp4", *options])) == ["a.mp4", "b.mp4", *options]


@pytest.mark.skipif(sys.platform != "linux", reason="needs eventfd")
def test_einval_is_closed_pipe_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with stdout._RawStdout(os.eventfd(0), "w") as file:
        with pytest.raises(OSError, check=lambda error: error.errno == errno.EINVAL):
            os.write(file.fileno(), b"x")
        with pytest.raises(stdout.BrokenPipeExit):
            file.write(b"x")


def test_version_matches_changelog(invoke_mq):
    version = invoke_mq("--version").stdout.removeprefix("mq ")
    assert f"# Changelog\n\n## {version}" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("mq ex", ["extract"]),
        ("mq query --top-", ["--top-overall"]),
        ("mq query --format h", ["html"]),
    ],
)
def test_completion_suggests_commands_options_and_values(
    invoke_mq, monkeypatch, command_line, expected
):
    monkeypatch.setenv("_MQ_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", command_line)
    monkeypatch.setenv("COMP_CWORD", str(command_line.count(" ")))
    assert invoke_mq().stdout.split() == expected
