import logging
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from mqcli.detectors.config import ModelSpec
from mqcli.training.checkpoint import archive_other_checkpoints, get_checkpoint_path
from mqcli.training.config import TrainingConfig
from mqcli.utils.serialization import SafetensorsFormat
from tests.helpers.synthetic_data import TINY_SETTINGS


@contextmanager
def interrupt_second_epoch(task, total):
    """A `Progress` for a run of two epochs."""

    def report_progress(completed):
        if task == "Training" and completed > total / 2:
            raise KeyboardInterrupt

    yield report_progress


def test_resumed_run_equals_uninterrupted_run(train_tiny, caplog, tmp_path):
    expected = train_tiny("uninterrupted", epochs=2)[1].read_bytes()
    for seed in (0, 5):
        with pytest.raises(KeyboardInterrupt):
            train_tiny(epochs=2, seed=seed, progress=interrupt_second_epoch)
    with caplog.at_level(logging.INFO, "mqcli"):
        _, weights = train_tiny(epochs=2)
    assert "resuming after epoch 1" in caplog.text
    assert weights.read_bytes() == expected
    assert not list(tmp_path.glob("*.resume"))  # that of seed 5 is in the cache

    caplog.clear()
    with caplog.at_level(logging.INFO, "mqcli"), pytest.raises(KeyboardInterrupt):
        train_tiny(epochs=2, seed=5, progress=interrupt_second_epoch)
    assert "resuming after epoch 1" in caplog.text


@pytest.mark.parametrize("limit_gb", ["1", "0"])
def test_archive_removes_only_checkpoints_of_same_output_that_cache_keeps(
    tmp_path, monkeypatch, limit_gb
):
    monkeypatch.setenv("MQ_CACHE_LIMIT_GB", limit_gb)
    names = [f"w.{'0' * 12}", f"w.{'1' * 12}", f"w.v2.{'1' * 12}", f"w.{'2' * 12}"]
    own_path, other_path, *_, foreign_path = paths = [tmp_path / f"{name}.resume" for name in names]
    for path in paths:
        SafetensorsFormat("checkpoint", 1).write(path, {}, {})
    foreign_path.write_text("notes")
    archive_other_checkpoints(own_path)
    removed_paths = [path for path in paths if not path.exists()]
    assert removed_paths == ([other_path] if limit_gb == "1" else [])


def test_resumed_run_restores_probe_and_loss_scale(train_tiny, monkeypatch):
    scalers, scaler_class = [], torch.amp.GradScaler

    def create_scaler(*args, **kwargs):
        """Enabled, as on CUDA. The scale doubles once in each epoch of 6 updates."""
        scalers.append(scaler_class("cpu", init_scale=1, growth_interval=5))
        return scalers[-1]

    monkeypatch.setattr("torch.amp.GradScaler", create_scaler)
    options = {"epochs": 2, "settings": TINY_SETTINGS | {"probe": True}}
    with pytest.raises(KeyboardInterrupt):
        train_tiny(progress=interrupt_second_epoch, **options)
    monkeypatch.setattr("mqcli.training.fit.fit_ridge_probe", lambda _: pytest.fail("refitted"))
    assert load_file(train_tiny(**options)[1])["head.probe.weight"].any()
    assert scalers[-1].get_scale() == 4


def test_checkpoint_path_depends_on_values_but_not_on_class_names():
    class RenamedConfig(TrainingConfig):
        pass

    spec = ModelSpec(2, ("a",))
    arguments = {"dataset_digest": "0", "spec": spec, "config": TrainingConfig(), "seed": 0}

    def get_path(**changes):
        return get_checkpoint_path(Path("w.safetensors"), **arguments | changes)

    assert get_path(config=RenamedConfig()) == get_path()
    assert get_path() not in {
        get_path(dataset_digest="1"),
        get_path(spec=replace(spec, levels=2)),
        get_path(config=TrainingConfig(epoch_count=1)),
        get_path(seed=1),
    }
