import csv
import json
import os
import shlex
import shutil

import av
import pytest

from tests.cli.constants import ACTION, QUERY_ARGUMENTS, VIDEO
from tests.helpers.video_fixtures import encode_silence

pytestmark = pytest.mark.usefixtures("warm_cache")


def parse_moments(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_query_writes_jsonl_to_pipe(invoke_mq):
    process = invoke_mq(*QUERY_ARGUMENTS)
    [moment] = parse_moments(process)
    assert list(moment) == ["input", "action", "rank", "start", "end", "score"]
    assert (moment["input"], moment["action"], moment["rank"]) == (str(VIDEO), ACTION, 1)
    assert (moment["start"], moment["end"]) == pytest.approx((0, 4), abs=0.5)
    assert (process.returncode, process.stderr) == (0, "")


def test_output_extension_selects_format(invoke_mq, tmp_path):
    [expected] = parse_moments(invoke_mq(*QUERY_ARGUMENTS))
    for name in ("out.JSON", "new/out.csv"):
        assert invoke_mq(*QUERY_ARGUMENTS, "-o", name).stdout == ""
    assert json.loads((tmp_path / "out.JSON").read_text()) == [expected]
    rows = csv.DictReader((tmp_path / "new/out.csv").read_text().splitlines())
    assert list(rows) == [{key: str(value) for key, value in expected.items()}]


def test_output_directory_is_rewritten_only_if_options_change(invoke_mq, tmp_path):
    expected = invoke_mq(*QUERY_ARGUMENTS).stdout
    for options, written_count in [([], 1), ([], 0), (["--top", 1], 1)]:
        process = invoke_mq(*QUERY_ARGUMENTS, "-o", "out", *options)
        skipped_count = 1 - written_count
        assert process.stderr == f"mq: {written_count} written to out; {skipped_count} up to date\n"
        assert (tmp_path / "out/carphone_pristine.jsonl").read_text() == expected


def test_top_and_min_score_truncate_dense_list(invoke_mq, three_scene_video):
    query = ("query", three_scene_video, "-a", "a street", "--dense")
    moments = parse_moments(invoke_mq(*query))
    assert [moment["rank"] for moment in moments] == list(range(1, len(moments) + 1))
    assert len(moments) > 2
    assert parse_moments(invoke_mq(*query, "--top", 2)) == moments[:2]
    min_score = (moments[0]["score"] + moments[1]["score"]) / 2
    assert parse_moments(invoke_mq(*query, "--min-score", min_score)) == moments[:1]


def test_empty_result_exits_with_zero(invoke_mq):
    process = invoke_mq("query", VIDEO, "-a", "cut vegetables", "--format", "json")
    assert (process.returncode, json.loads(process.stdout)) == (0, [])
    assert "nothing found" in process.stderr


@pytest.mark.parametrize(
    ("options", "has_hint"),
    [([], False), (["--top-overall", 3], True), (["--top-overall", 3, "--format", "jsonl"], True)],
)
def test_empty_result_is_reported_once_on_terminal(invoke_mq, options, has_hint):
    process = invoke_mq("query", VIDEO, "-a", "cut vegetables", *options, is_terminal=True)
    assert (process.stdout + process.stderr).count("nothing found") == 1
    assert ("--min-score 0" in process.stderr) == has_hint


def test_query_reads_directories_and_stdin_paths(invoke_mq, tmp_path):
    (tmp_path / "videos/sub").mkdir(parents=True)
    for name in ("videos/sub/Küche.MP4", "videos/._hidden.mp4", "videos/notes.txt", "a b.mp4"):
        shutil.copy(VIDEO, tmp_path / name)
    process = invoke_mq("query", "videos", "-", "-a", ACTION, stdin="a b.mp4\r\n\n")
    input_names = [moment["input"] for moment in parse_moments(process)]
    assert input_names == ["videos/sub/Küche.MP4", "a b.mp4"]


@pytest.mark.parametrize("content", ["RIFF\n\x01\0\0AVI \n" * 9, "YUV4MPEG2 W8 H8\nFRAME\n"])
def test_video_on_stdin_prints_one_line(invoke_mq, content):
    process = invoke_mq("query", "-", "-a", ACTION, stdin=content)
    [line] = process.stderr.splitlines()
    assert "expected one path per line" in line
    assert process.returncode == 2


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "json", "activitynet"])
def test_control_characters_are_escaped_only_on_terminal(invoke_mq, tmp_path, format_name):
    video = shutil.copy(VIDEO, tmp_path / "a\x1b[2J\x9b.mp4")
    arguments = ("query", video, "-a", ACTION, "--format", format_name)
    assert not {"\x1b", "\x9b"} & set(invoke_mq(*arguments, is_terminal=True).stdout)
    assert "\x9b" in invoke_mq(*arguments).stdout


def test_actions_file_accepts_bom_and_crlf(invoke_mq, tmp_path):
    content = "\ufeff A  Man In A Car. \r\n\r\na man, talking\r\n"
    (tmp_path / "actions.txt").write_bytes(content.encode())
    moments = parse_moments(invoke_mq(*QUERY_ARGUMENTS, "--actions-file", "actions.txt"))
    actions = [moment["action"] for moment in moments]
    assert actions == [ACTION, "A  Man In A Car.", "a man, talking"]
    assert moments[0]["score"] == moments[1]["score"]


def test_invalid_inputs_print_one_line_each_and_others_finish(invoke_mq, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("plain text")
    (tmp_path / "directory").mkdir()
    os.mkfifo(tmp_path / "pipe.mp4")
    with av.open(tmp_path / "track.m4a", "w") as container:
        container.mux(encode_silence(container, seconds=1))
    causes = {
        "missing.mp4": "no such file or directory",
        "empty.mp4": "empty",
        "text.mp4": "not a video",
        "track.m4a": "no video",
        "directory": "no videos or feature files",
        "pipe.mp4": "not a regular file",
    }
    process = invoke_mq("query", *causes, VIDEO, "-a", ACTION)
    for line, (name, cause) in zip(process.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"mq: {name}: ")
        assert cause in line.removeprefix(f"mq: {name}: ")
    assert "--action" not in process.stderr
    assert (process.returncode, len(parse_moments(process))) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--action"),
        (["-a", " "], "empty"),
        (["-a", "x" * 1001], "1000"),
        (["-a", "x", "--top", "0"], "--top"),
        (["-a", "x", "--top-overall", "0"], "--top-overall"),
        (["-a", "x", "--top-overall", "3", "-o", "out/"], "one list"),
        (["-a", "x", "--ray", "local", "--device", "cuda:1"], "GPU"),
        (["-a", "x", "--min-score", "nan"], "--min-score"),
        (["-a", "x", "--device", "gpu"], "unknown device"),
        (["-a", "x", "--device", "cuda:99"], "CUDA"),
        (["-a", "x", "--format", "xml"], "unknown format"),
        (["-a", "x", "-o", "out.doc"], "pass --format"),
        (["-a", "x", "-o", "holiday.mp4", "--format", "json"], "will not write"),
        (["--actions-file", "a.txt", "-o", "./a.txt"], "is an input"),
    ],
)
def test_usage_error_prints_one_line(invoke_mq, arguments, cause):
    process = invoke_mq("query", VIDEO, *arguments)
    [line] = process.stderr.splitlines()
    assert cause in line
    assert (process.returncode, process.stdout) == (2, "")


def test_failed_query_keeps_existing_output(invoke_mq, tmp_path):
    (output := tmp_path / "out/moments.json").parent.mkdir()
    output.write_text("[]\n")
    assert invoke_mq("query", "missing.mp4", "-a", ACTION, "-o", output).returncode == 1
    assert [path.read_text() for path in output.parent.iterdir()] == ["[]\n"]


@pytest.mark.parametrize(
    ("positionals", "expected_options"),
    [
        (["cut vegetables"], ["--action", "cut vegetables"]),
        (["cut", "vegetables"], ["--action", "cut vegetables"]),
        (["cut bread", "stir"], ["--action", "cut bread", "--action", "stir"]),
        (['a chef\'s $5 "knife".'], ["--action", 'a chef\'s $5 "knife".']),
    ],
)
def test_positional_action_suggests_quoted_option(invoke_mq, positionals, expected_options):
    process = invoke_mq("query", VIDEO, *positionals)
    [line] = process.stderr.splitlines()
    assert shlex.split(line.partition("did you mean")[2].removesuffix("?")) == expected_options
    assert (process.returncode, process.stdout) == (2, "")


@pytest.mark.parametrize("options", [[], ["--top-overall", 3], ["-o", "out/", "--quiet"]])
def test_positional_action_beside_action_option_gets_hint(invoke_mq, tmp_path, options):
    process = invoke_mq("query", VIDEO, "cut vegetables", "-a", ACTION, *options)
    assert process.stderr == (
        "mq: cut vegetables: no such file or directory; did you mean --action 'cut vegetables'?\n"
    )
    output = process.stdout or (tmp_path / "out/carphone_pristine.jsonl").read_text()
    assert (process.returncode, json.loads(output)["action"]) == (1, ACTION)


@pytest.mark.parametrize("name", ["my video.mp4", "videos/day 1", "existing directory"])
def test_path_is_not_suggested_as_action(invoke_mq, tmp_path, name):
    (tmp_path / "existing directory").mkdir()
    process = invoke_mq("query", VIDEO, name)
    assert process.returncode == 2
    assert name not in process.stderr
