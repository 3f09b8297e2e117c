from itertools import chain

import numpy as np

from mqcli.features.windows import compute_window_spans
from mqcli.training.auto_config import resolve_model_spec, resolve_training_config
from mqcli.training.batches import iter_epoch_batches
from mqcli.training.options import parse_training_options


def test_thesis_batches_are_shuffled_without_shift_augmentation_or_bucketing(
    load_dataset, write_annotations, tmp_path
):
    lengths = [*range(10, 31), 100]
    for length in lengths:  # a feature vector is (video length, step index)
        np.save(tmp_path / f"{length}.npy", np.float32([[length, step] for step in range(length)]))
    annotations = write_annotations(*(f"{length},x,1,3" for length in lengths))
    dataset, requirements = load_dataset(tmp_path, annotations)
    options = parse_training_options(None, "thesis", {"clip_steps": 40})
    spec = resolve_model_spec(options, dataset, requirements)
    config = resolve_training_config(options, spec, dataset, None)
    expected_windows = [
        (length, start, end - start)
        for length in lengths
        for start, end in compute_window_spans(length, 40, 0.25)
    ]

    def list_epoch_windows(seed):
        batches = iter_epoch_batches(dataset, config, spec, np.random.default_rng(seed))
        return [
            [(*sample.embeddings[0], sample.step_count) for sample in batch] for batch in batches
        ]

    epochs = [list_epoch_windows(seed) for seed in range(2)]
    assert epochs[0] != epochs[1]
    for batches in epochs:
        assert list(map(len, batches)) == [11, 11, 2]
        assert sorted(chain(*batches)) == expected_windows
        assert min(batches[0]) < max(batches[1])
        assert min(batches[1]) < max(batches[0])
