"""Which existing files the commands replace."""

import os
import re
import shutil
from pathlib import Path

import pytest

from mqcli import Searcher
from mqcli.outputs.guard import OutputGuard
from mqcli.outputs.results_directory import ResultsDirectory
from tests.cli.constants import ACTION, QUERY_ARGUMENTS, VIDEO

pytestmark = pytest.mark.usefixtures("warm_cache")

RESULT_PATH = Path(f"out/{VIDEO.stem}.jsonl")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["query", "missing.mp4", "-a", ACTION], "a.srt"),
        (["attention", "missing.mp4", "-a", ACTION], "a.png"),
        (["import", "missing.pt"], "a.safetensors"),
    ],
)
def test_user_file_is_refused_before_any_work(invoke_mq, tmp_path, arguments, name):
    (tmp_path / name).write_text("user data")
    process = invoke_mq(*arguments, "-o", name)
    assert process.returncode == 2
    assert re.fullmatch(rf"mq: {name}: .* --force\n", process.stderr)
    assert "no such file" in invoke_mq(*arguments, "-o", name, "--force").stderr


@pytest.mark.parametrize("output", ["out/a.jsonl", "out"])
@pytest.mark.parametrize("inputs", [["-"], ["videos"]])
def test_force_keeps_linked_video(invoke_mq, tmp_path, inputs, output):
    for name in ("videos", "out"):
        (tmp_path / name).mkdir()
    shutil.copy(VIDEO, "videos/a.mp4")
    os.link(shutil.copy(VIDEO, "videos/b.mp4"), "out/a.jsonl")
    stdin = "videos/a.mp4\nvideos/b.mp4"
    process = invoke_mq("query", *inputs, "-a", ACTION, "-o", output, "--force", stdin=stdin)
    assert "a.jsonl: is an input" in process.stderr
    assert Path("out/a.jsonl").samefile("videos/b.mp4")


def test_edited_file_in_directory_is_kept_until_forced(invoke_mq):
    arguments = (*QUERY_ARGUMENTS, "-o", "out")
    invoke_mq(*arguments)
    original = RESULT_PATH.read_text()
    RESULT_PATH.write_text(edited := original.replace(ACTION, "driving"))
    assert invoke_mq(*arguments).returncode == 0
    assert "edited" in invoke_mq(*arguments, "--top", 1).stderr
    assert RESULT_PATH.read_text() == edited
    assert invoke_mq(*arguments, "--force").returncode == 0
    assert RESULT_PATH.read_text() == original


@pytest.mark.parametrize("is_edited", [False, True])
def test_directory_without_digests_detects_edit_by_time(invoke_mq, is_edited):
    invoke_mq(*QUERY_ARGUMENTS, "-o", "new")
    shutil.copytree("new", "out", copy_function=shutil.copyfile)
    manifest = Path("out/.mq-done")
    manifest.write_text(re.sub(r" \w{32} \w{64}", " outdated", manifest.read_text()))
    os.utime(manifest, (1000, 1000))
    os.utime(RESULT_PATH, (2000, 2000) if is_edited else (1000, 1000))
    # This run appends to the manifest, and so changes its timestamp.
    invoke_mq("query", shutil.copy(VIDEO, "other.mp4"), "-a", ACTION, "-o", "out")
    assert invoke_mq(*QUERY_ARGUMENTS, "-o", "out").returncode == is_edited


def test_two_runs_share_output_directory(tmp_path):
    searcher = Searcher()
    videos = [shutil.copy(VIDEO, tmp_path / f"{index}.mp4") for index in range(4)]

    def start_run(top, inputs):
        directory = ResultsDirectory(tmp_path / "out", "jsonl", top, OutputGuard())
        return directory.update_files(
            searcher.sources(inputs), lambda sources: searcher.query(sources, ACTION, top=top)
        )

    runs = start_run(1, videos), start_run(2, videos[::-1])
    errors = [result.error for results in zip(*runs, strict=True) for result in results]
    assert errors == [None] * 8
