from dataclasses import replace

import pytest

from mqcli.training.auto_config import (
    resolve_decoding,
    resolve_model_spec,
    resolve_training_config,
)
from mqcli.training.open_vocabulary import enable_open_vocabulary
from mqcli.training.options import parse_training_options


@pytest.mark.parametrize(
    ("second_start", "settings", "expected"),
    [(12, {}, "joined"), (5.5, {}, "sharp"), (12, {"decoding": "sharp"}, "sharp")],
)
def test_resolve_decoding_joins_unless_moments_are_adjacent_or_decoding_is_set(
    load_dataset, write_annotations, second_start, settings, expected
):
    annotations = write_annotations("a,x,0,5", f"a,x,{second_start},15", "a,y,15,19")
    dataset, requirements = load_dataset(annotations=annotations)
    options = parse_training_options(None, "default", settings)
    spec = resolve_model_spec(options, dataset, requirements)
    spec = replace(spec, use_temporal_differences=True)
    assert resolve_decoding(options, spec, dataset).decoding == expected


def test_resolve_decoding_does_not_join_for_external_features(load_dataset):
    dataset, requirements = load_dataset()
    options = parse_training_options(None, "default", {})
    spec = resolve_model_spec(options, dataset, requirements)
    spec, dataset = enable_open_vocabulary(spec, dataset)
    assert resolve_decoding(options, spec, dataset).decoding == "sharp"


@pytest.mark.parametrize(
    ("schedule", "expected"), [("thesis", (30, 11, 30 * 3)), ("default", (20, 14, 20 * 24))]
)
def test_resolve_training_config_sets_epochs_batch_size_and_updates(
    load_dataset, schedule, expected
):
    dataset, requirements = load_dataset()
    dataset = replace(dataset, training=dataset.training * 6)  # 24 windows of 53 steps on average
    options = parse_training_options(None, schedule, {})
    spec = resolve_model_spec(options, dataset, requirements)
    config = resolve_training_config(options, spec, dataset, None)
    assert (config.epoch_count, config.batch_size, config.update_count) == expected
