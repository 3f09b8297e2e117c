import gc
import io
import logging
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

# Test files run in parallel, one per core. NumPy and torch read this on import.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from mqcli.backbones.hub import limit_hub_timeouts
from mqcli.backbones.registry import BACKBONES
from mqcli.cli.main import run_cli
from mqcli.utils.allocator import configure_allocator
from tests.helpers.synthetic_data import TINY_TRAIN_OPTIONS, write_dataset
from tests.helpers.tiny_backbone import TINY_BACKBONE
from tests.helpers.video_fixtures import read_clip, write_video

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Tune memory management as the command does."""
    configure_allocator()
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # the imported modules' objects need no scanning


def pytest_sessionfinish():
    gc.unfreeze()  # or triton reports its frozen objects as leaks


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MQ_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module", autouse=True)
def select_backbone(request):
    """Use the tiny backbone, in subprocesses too, unless the module is marked `real_backbone`."""
    with pytest.MonkeyPatch.context() as patch, limit_hub_timeouts():
        patch.setenv("PYTHONPATH", str(ROOT))
        if not request.node.get_closest_marker("real_backbone"):
            patch.setitem(BACKBONES, "siglip2", TINY_BACKBONE)
            patch.setenv("PYTHONPATH", str(ROOT / "tests/helpers/site"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def three_scene_video(tmp_path_factory):
    """Street scenes until 10 s, a cartoon rabbit until 15.3 s, a man in a car until 19.3 s."""
    frames = read_clip("bikes") + read_clip("bigbuckbunny") + read_clip("carphone_pristine")
    return write_video(tmp_path_factory.mktemp("videos") / "scenes.mp4", frames)


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory):
    """Synthetic features/, their moments.csv, and w.safetensors, which is trained on them."""
    from mqcli.train import train

    directory = write_dataset(tmp_path_factory.mktemp("trained"))
    train(
        directory / "features",
        directory / "moments.csv",
        directory / "w.safetensors",
        **TINY_TRAIN_OPTIONS,
    )
    return directory


@pytest.fixture(scope="session")
def run_mq():
    """Runs the installed command, and asserts that it prints no traceback."""

    def run_command(*arguments, **options):
        command = [Path(sys.executable).with_name("mq"), *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in process.stderr
        return process

    return run_command


class _Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def invoke_mq(monkeypatch, tmp_path):
    """Return a function that runs mq in this process, with `tmp_path` as working directory."""
    monkeypatch.chdir(tmp_path)
    # Commands configure both of these for the whole process; monkeypatch restores them.
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logger = logging.getLogger("mqcli")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def invoke_command(*arguments, stdin="", is_terminal=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        stdout, stderr = _Terminal() if is_terminal else io.StringIO(), io.StringIO()
        with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as raised:
            run_cli(list(map(str, arguments)))
        return subprocess.CompletedProcess(
            arguments, raised.value.code, stdout.getvalue(), stderr.getvalue()
        )

    original_level = logger.level
    yield invoke_command
    logger.setLevel(original_level)
