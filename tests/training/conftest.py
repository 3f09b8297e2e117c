import pytest

from mqcli.extraction.loader import FeatureLoader
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.config import FeatureConfig
from mqcli.train import train
from mqcli.training.dataset import build_dataset
from mqcli.training.feature_requirements import infer_feature_requirements
from mqcli.training.splits import select_splits
from mqcli.utils.cache import DiskCache
from mqcli.utils.progress import ignore_progress
from tests.helpers.synthetic_data import STEP_SECONDS, TINY_TRAIN_OPTIONS, write_dataset


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """The synthetic features/ and moments.csv."""
    return write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture
def write_annotations(tmp_path):
    """Writes its arguments as the lines of a CSV file, and returns the path."""

    def write_lines(*lines):
        (tmp_path / "annotations.csv").write_text("\n".join(lines))
        return tmp_path / "annotations.csv"

    return write_lines


@pytest.fixture
def load_dataset(dataset_directory):
    """Returns the Dataset of .npy files (default: the synthetic ones) and its requirements."""

    def load_inputs(
        inputs=dataset_directory / "features", annotations=dataset_directory / "moments.csv"
    ):
        training, validation, _ = select_splits(inputs, annotations, None)
        loader = FeatureLoader(RuntimeOptions(device="cpu"), DiskCache(), ignore_progress)
        config = FeatureConfig.from_step(STEP_SECONDS)
        requirements = infer_feature_requirements(training + validation, loader, config)
        dataset = build_dataset(training, validation, loader, requirements, ignore_progress)
        return dataset, requirements

    return load_inputs


@pytest.fixture
def train_tiny(dataset_directory, tmp_path):
    """Trains the tiny detector, by default for one epoch. Returns the result and weights path."""

    def run_training(
        name="w",
        inputs=dataset_directory / "features",
        annotations=dataset_directory / "moments.csv",
        **options,
    ):
        output = tmp_path / f"{name}.safetensors"
        return train(
            inputs, annotations, output, **TINY_TRAIN_OPTIONS | {"epochs": 1} | options
        ), output

    return run_training
