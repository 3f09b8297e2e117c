import pytest

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.settings import parse_settings
from mqcli.errors import UsageError
from mqcli.training.options import parse_training_options


def test_parse_normalizes_names_and_values():
    raw_settings = ["Block-Steps = 20,decoder=One_Way", "dropout=.25", "self_stitching=yes"]
    options = parse_training_options("ReMoT-Small", "default", parse_settings(raw_settings))
    assert (options.spec.block_steps, options.spec.decoder) == (20, "one-way")
    assert (options.spec.dropout, options.config.self_stitching) == (0.25, True)


def test_parse_thesis_schedule_selects_default_spec():
    assert parse_training_options(None, "thesis", {}).spec == ModelSpec(2, ("",))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (None, {"depth": 3}, "depth.*activation"),
        (None, {"widht": 3}, "widht.*width"),
        (None, {"batch_size": 3}, "batch_size"),  # a field of TrainingConfig, but not a setting
        (None, {"levels": "0"}, r"levels.*\b1\b.*\b12\b"),
        (None, {"noise": "nan"}, r"noise.*\b0\b.*\b10\b"),
        (None, {"decoder": "conv"}, "attention, one-way, convolution, none"),
        (None, {"heads": 7}, r"cannot be built: .*\b7\b"),
        (None, {"width": 8192, "levels": 12}, "the limit is 1,000,000,000"),
        ("vanilla", {"heads": 2}, "vanilla.*heads"),
    ],
)
def test_parse_rejects_invalid_setting(model, settings, message):
    with pytest.raises(UsageError, match=message):
        parse_training_options(model, "default", settings)
