import resource

import numpy as np
import pytest

from mqcli.detectors.config import read_spec
from mqcli.errors import UsageError
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.native_format import save_features
from tests.helpers.synthetic_data import make_embeddings


@pytest.fixture
def open_file_limit():
    """Lowers this process's limit on open files for one test."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard_limit))
    yield 128
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def test_dataset_is_identical_for_transposed_files_with_rgb_suffix(
    load_dataset, dataset_directory, tmp_path
):
    for path in (dataset_directory / "features").iterdir():
        np.save(tmp_path / f"{path.stem}_rgb.npy", np.load(path).T)
    (actual, _), (expected, _) = load_dataset(tmp_path), load_dataset()
    assert actual.digest == expected.digest
    np.testing.assert_array_equal(actual.mean, expected.mean)
    np.testing.assert_array_equal(
        actual.training[0].load_features().embeddings, np.load(dataset_directory / "features/a.npy")
    )


def test_dataset_distinguishes_namesakes(load_dataset, write_annotations, tmp_path):
    for directory, seconds in (("daily", 20), ("falls", 30)):
        (tmp_path / directory).mkdir()
        np.save(tmp_path / directory / "01.npy", make_embeddings(seconds, []))
    dataset, _ = load_dataset(
        tmp_path, write_annotations("falls/01.mp4,x,1,5", "daily/01.mp4,y,1,5")
    )
    assert [video.step_count for video in dataset.training] == [60, 40]


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    ("shape", "start", "signal"),
    [((200, 256), 20, 1), ((200, 200), 20, 1), ((200, 64), 80, 0)],
    ids=["both-axes-fit", "square", "one-axis-fits"],
)
def test_annotated_times_determine_time_axis(
    load_dataset, write_annotations, tmp_path, shape, start, signal, axes
):
    generator = np.random.default_rng(0)
    expected = generator.normal(size=shape)
    expected[2 * start : 2 * start + 20] += signal * generator.normal(size=shape[1])
    np.save(path := tmp_path / "a.npy", expected.transpose(axes))
    dataset, _ = load_dataset(path, write_annotations(f"a,x,{start},{start + 10}"))
    np.testing.assert_array_equal(dataset.training[0].load_features().embeddings, expected)


def test_ambiguous_time_axis_requires_layout(train_tiny, write_annotations, tmp_path):
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).normal(size=(48, 40)))
    options = {"inputs": path, "annotations": write_annotations("a,x,2,8")}
    with pytest.raises(UsageError, match="--layout time-last for 40 steps"):
        train_tiny(**options)
    assert read_spec(train_tiny(**options, layout="time-last")[1]).input_dim == 48


def test_dataset_can_exceed_open_file_limit(
    train_tiny, write_annotations, open_file_limit, tmp_path
):
    names = range(2 * open_file_limit)
    for name in names:
        np.save(tmp_path / f"{name}.npy", make_embeddings(1, []))
    annotations = write_annotations(*(f"{name},x,0,1" for name in names))
    result, _ = train_tiny(inputs=tmp_path, annotations=annotations, layout="time-first")
    assert result.errors == []


def test_ground_truth_excludes_corrupt_ranges(tmp_path, write_annotations, load_dataset):
    features = Features(
        np.ones((40, 4), np.float16),
        FeatureConfig.from_step(0.5),
        20.0,
        corruption="damaged from 5.0 s to 10.0 s",
        corrupt_ranges=((5.0, 10.0),),
    )
    save_features(features, path := tmp_path / "v.safetensors", "")
    rows = "video,action,start,end", "v,run,3,12", "v,jump,6,9", "v,jump,15,17"
    dataset, _ = load_dataset(path, write_annotations(*rows))
    assert sorted(dataset.training[0].ground_truth.segments.tolist()) == [
        [6, 10],
        [20, 24],
        [30, 34],
    ]
