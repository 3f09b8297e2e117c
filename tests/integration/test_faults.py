"""Recovery from killed processes, full disks, corrupt files and exhausted GPU memory."""

import json
import os
import resource
import shutil
import signal
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

from mqcli.detectors.model import Detector
from mqcli.detectors.weights import load_detector
from mqcli.errors import CorruptVideoError, MqError
from mqcli.extractor import Extractor
from mqcli.features.native_format import load_features
from mqcli.moments.moments import Moments
from mqcli.query import Searcher
from mqcli.train import train
from mqcli.training.config import TrainingConfig
from mqcli.training.samples import TrainingSample
from mqcli.training.trainer import Trainer
from tests.helpers.forked_cli import ForkedMq, run_forked_mq
from tests.helpers.synthetic_data import TINY_SETTINGS, make_embeddings
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, read_clip, write_video

VIDEO, ACTION = CLIPS_DIRECTORY / "carphone_pristine.mp4", "a man in a car"


def kill_during_second_write():
    """Make this process complete one atomic write, and die halfway through the next."""
    write_indices, replace = count(), Path.replace

    def replace_or_kill(temporary_path, target):
        if next(write_indices) == 1:
            os.truncate(temporary_path, temporary_path.stat().st_size // 2)
            signal.raise_signal(signal.SIGKILL)
        return replace(temporary_path, target)

    Path.replace = replace_or_kill


def reset_sigint_handler():
    """A background job inherits SIG_IGN."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


def parse_jsonl(text):
    return list(map(json.loads, text.splitlines()))


@pytest.fixture(scope="module")
def expected_moments(tmp_path_factory):
    """The output records of ACTION in VIDEO, from a run without faults on a separate cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MQ_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        [result] = Searcher().query(VIDEO, ACTION)
    assert result.moments
    return [moment._asdict() for moment in result.moments]


@pytest.fixture
def simulate_oom(monkeypatch):
    """A function that makes detectors run out of GPU memory above `max_batch_size`."""
    predict = Detector.predict

    def set_limit(max_batch_size):
        def predict_within_limit(detector, batch):
            if len(batch) > max_batch_size:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return predict(detector, batch)

        monkeypatch.setattr(Detector, "predict", predict_within_limit)

    return set_limit


def test_query_finishes_after_kill_during_each_write(tmp_path, expected_moments):
    arguments = ["query", VIDEO, "-a", ACTION, "-o", tmp_path / "out"]
    run = partial(run_forked_mq, *arguments, prepare=kill_during_second_write)
    kill_count = 0
    while (exit_code := run().returncode) == -signal.SIGKILL and kill_count < 50:
        kill_count += 1
    assert exit_code == 0
    assert kill_count >= 4
    assert parse_jsonl((tmp_path / "out" / f"{VIDEO.stem}.jsonl").read_text()) == expected_moments


def test_concurrent_queries_share_cache(expected_moments):
    arguments = ["query", VIDEO, "-a", ACTION]
    commands = [ForkedMq(*arguments) for _ in range(2)]
    processes = [command.wait() for command in commands]
    cached_output = run_forked_mq(*arguments).stdout
    assert [(process.stdout, process.stderr) for process in processes] == [(cached_output, "")] * 2
    assert parse_jsonl(cached_output) == expected_moments


def test_extract_exits_promptly_and_cleanly_on_sigint(tmp_path):
    content = VIDEO.read_bytes()
    for index in range(50):
        (tmp_path / f"{index}.mp4").write_bytes(content + bytes(8 * index))  # distinct digests
    command = ForkedMq("extract", tmp_path, "-o", tmp_path, prepare=reset_sigint_handler)
    while not (tmp_path / "0.safetensors").exists():
        assert command.process.is_alive()
        time.sleep(0.05)
    os.kill(command.process.pid, signal.SIGINT)
    process = command.wait(timeout=5)
    assert (process.stderr.strip(), process.returncode) == ("", 130)
    assert not list(tmp_path.rglob("*.partial"))


def test_query_on_full_disk_warns_once_and_succeeds(expected_moments):
    process = run_forked_mq("query", VIDEO, "-a", ACTION, prepare=limit_file_size)
    assert (process.returncode, process.stderr.count("working without the cache")) == (0, 1)
    assert parse_jsonl(process.stdout) == expected_moments
    [result] = Searcher().query(VIDEO, ACTION)  # on whatever that run left in the cache
    assert [moment._asdict() for moment in result.moments] == expected_moments


def test_extract_on_full_disk_fails_and_leaves_no_file(tmp_path):
    process = run_forked_mq("extract", VIDEO, "-o", tmp_path / "out", prepare=limit_file_size)
    assert process.returncode == 1
    assert f"{VIDEO.stem}.safetensors: file too large" in process.stderr
    assert not {".safetensors", ".partial"} & {path.suffix for path in tmp_path.glob("out/*")}


def test_query_ignores_corrupt_cache_entries(cache_directory):
    searcher, rng = Searcher(device="cpu"), np.random.default_rng(0)
    expected = list(searcher.query(VIDEO, ACTION, dense=True))
    for _ in range(2):
        paths = sorted(cache_directory.rglob("*.safetensors"))
        assert paths
        for path in paths:
            content = bytearray(path.read_bytes())
            content[rng.integers(len(content) // 2, len(content))] ^= 0x40
            path.write_bytes(content)
        assert list(searcher.query(VIDEO, ACTION, dense=True)) == expected


def test_extract_keeps_output_of_same_named_video_while_it_exists(tmp_path):
    for name, frame_count in [("a", 20), ("b", 10)]:
        (tmp_path / name).mkdir()
        write_video(tmp_path / name / "v.mp4", read_clip("carphone_pristine")[:frame_count])
    extractor, output_directory = Extractor(), tmp_path / "out"
    [first] = extractor.extract(tmp_path / "a", output_directory)
    [second] = extractor.extract(tmp_path / "b", output_directory)
    assert str(tmp_path / "a" / "v.mp4") in str(second.error)
    assert load_features(first.output).duration_seconds == pytest.approx(2, abs=0.1)
    shutil.rmtree(tmp_path / "a")
    [third] = extractor.extract(tmp_path / "b", output_directory)
    assert third.error is None


def test_query_keeps_edited_output_and_output_of_same_named_input(trained_directory, tmp_path):
    first, second, output_directory = tmp_path / "first", tmp_path / "second", tmp_path / "out"
    shutil.copytree(trained_directory / "features", first)
    second.mkdir()
    shutil.copy(first / "c.npy", second / "b.npy")
    options = ("--weights", trained_directory / "w.safetensors", "-o", output_directory)
    assert run_forked_mq("query", first, *options).returncode == 0

    assert run_forked_mq("query", second, *options).returncode == 1
    assert "/first/b.npy" in (output_directory / "b.jsonl").read_text()

    (output_directory / "a.jsonl").write_text("corrected")
    error, summary = run_forked_mq("query", first, *options, "--top", "1").stderr.splitlines()
    assert "a.jsonl: " in error and "edited" in error
    assert "4 written" in summary
    assert (output_directory / "a.jsonl").read_text() == "corrected"


def test_query_reports_each_unusable_directory_entry(trained_directory, tmp_path):
    shutil.copy(trained_directory / "features" / "a.npy", tmp_path)
    for name in ("notes.txt", ".hidden.npy", "._a.npy", "broken.npy"):
        (tmp_path / name).write_text("not features")
    (tmp_path / "parent").symlink_to(tmp_path)
    (tmp_path / "loop.npy").symlink_to("loop.npy")
    os.mkfifo(tmp_path / "pipe.npy")
    (tmp_path / ("d/" * 105)).mkdir(parents=True)
    valid, *invalid = Searcher(trained_directory / "w.safetensors").query(tmp_path)
    assert valid.moments and Path(valid.input).name == "a.npy"
    causes = ["broken.npy: ", "symbolic links", "pipe.npy: not a regular file", " 100"]
    for cause, result in zip(causes, invalid, strict=True):
        assert cause in str(result.error)
        assert not result.moments


def test_query_halves_batch_when_gpu_is_out_of_memory(trained_directory, simulate_oom):
    def find_top_moments():
        searcher = Searcher(trained_directory / "w.safetensors")
        moments = [result.moments[0] for result in searcher.query(trained_directory / "features")]
        return [(moment.start, moment.end, moment.score) for moment in moments]

    expected = find_top_moments()
    simulate_oom(max_batch_size=1)
    np.testing.assert_allclose(find_top_moments(), expected, atol=0.011)
    simulate_oom(max_batch_size=0)
    with pytest.raises(MqError, match=r"out of memory.*--device cpu"):
        find_top_moments()


def test_train_step_accumulates_same_gradient_when_gpu_is_out_of_memory(
    trained_directory, simulate_oom
):
    def compute_loss_and_gradient():
        detector = load_detector(trained_directory / "w.safetensors")
        detector.train = lambda: detector  # keeps dropout off
        sample = TrainingSample(make_embeddings(20, [(0, 3, 9)]), Moments.from_segments([20, 30]))
        loss = Trainer(detector, TrainingConfig(update_count=10, learning_rate=1e-3)).train_step(
            [sample] * 5
        )
        return loss, detector.pyramid.embedding.weight.grad

    expected = compute_loss_and_gradient()
    simulate_oom(max_batch_size=2)
    torch.testing.assert_close(compute_loss_and_gradient(), expected, atol=1e-4, rtol=1e-3)


def test_features_of_truncated_video_report_it_in_query_and_training(tmp_path):
    video = write_video(tmp_path / "v.mkv", read_clip("bigbuckbunny") + read_clip("bikes"))
    os.truncate(video, video.stat().st_size * 2 // 3)
    [extraction] = Extractor().extract(video, tmp_path)
    [result] = Searcher().query(extraction.output, "a cartoon rabbit")
    assert result.moments
    assert isinstance(result.error, CorruptVideoError)
    assert result.error.path == str(extraction.output)
    (tmp_path / "a.csv").write_text("v,rabbit,0,5")
    training = train(
        extraction.output,
        tmp_path / "a.csv",
        tmp_path / "w.safetensors",
        settings=TINY_SETTINGS,
        epochs=1,
    )
    assert list(map(str, training.errors)) == [str(result.error)]
