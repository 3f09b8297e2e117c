import pytest

from mqcli.training.config import TrainingConfig
from mqcli.training.options import parse_training_options


def test_thesis_learning_rate_drops_to_a_tenth_halfway():
    config = parse_training_options(None, "thesis", {}).config
    rates = [config.get_learning_rate(update / 60) for update in range(60)]
    assert rates == pytest.approx([1e-4] * 30 + [1e-5] * 30)


def test_cosine_learning_rate_warms_up_and_decays_to_zero():
    config = TrainingConfig(learning_rate=1.0)
    rates = [config.get_learning_rate(progress) for progress in (0, 0.025, 0.05, 0.5, 1)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0], abs=0.01)
