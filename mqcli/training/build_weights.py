"""Rebuilds all of weights/: python -m mqcli.training.build_weights DATA_DIRECTORY weights"""

import logging
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from threadpoolctl import threadpool_limits

from mqcli.detectors.weights import save_detector
from mqcli.evaluation.grouping import stack_segments
from mqcli.extraction.loader import FeatureLoader
from mqcli.extraction.options import RuntimeOptions
from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.io import FeatureRequirements
from mqcli.search.background import PROMPTS_FILE, BackgroundPrompts
from mqcli.search.calibration import Calibration, SimilarityScale
from mqcli.search.index import Index
from mqcli.search.proposals import DETECTOR_GRAPH, ProposalModel, VideoSearch, create_searches
from mqcli.search.queries import QueryEncoder
from mqcli.search.similarity import SimilarityScorer
from mqcli.training.bundled.datasets import PROTOCOLS, add_paraphrases, load_dataset
from mqcli.training.bundled.detector import TrackSampler, train_detector
from mqcli.training.bundled.export import export_detector, export_text_encoder
from mqcli.training.bundled.real_tracks import (
    AnnotatedFeatures,
    ExemplarTrackSampler,
    TextTrackSampler,
)
from mqcli.training.bundled.score_fit import fit_score_weights, label_proposals
from mqcli.training.bundled.simulation import simulate_fixed_camera, simulate_scenes
from mqcli.utils.arrays import FloatArray
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import BUNDLED_DETECTOR, read_text
from mqcli.utils.progress import Progress

# The detector learns only from data sets whose licences allow it: gmdcsa (MIT), extra_camera
# (CC BY 4.0) and captaincook4d (Apache-2.0). These only fit the five score weights.
_CALIBRATION_DATASETS = ("fixed_camera", "gtea", "charades", "msrvtt", "kinetics")
_HOLDOUT_STRIDE = 3  # every third gmdcsa video is kept from the detector, for calibration
_CAPTAINCOOK_FEATURES = FeatureRequirements(FeatureConfig.from_step(1.0), 768, "captaincook4d")
_LOG_INTERVAL_SECONDS = 10
_LOG = logging.getLogger("mqcli.training.build_weights")  # __name__ is "__main__" with python -m


def build_weights(
    data_directory: Path, output_directory: Path, seed: int, update_count: int, progress: Progress
) -> None:
    """Write the text graph, prompts, detector and calibration to `output_directory`.

    Reads the `train` subsets in `data_directory`; see `load_dataset`, which may raise FileError.
    """
    cache = DiskCache()
    loader = FeatureLoader(RuntimeOptions(device="cpu"), cache, progress)
    encoder, backbone = QueryEncoder(loader, cache, progress), loader.backbone

    def load_videos(name: str, requirements: FeatureRequirements) -> list[AnnotatedFeatures]:
        videos = []
        for source, ground_truth in add_paraphrases(load_dataset(data_directory, name, "train")):
            features, _ = loader.load_features(source, requirements)
            segments = {
                text: stack_segments(entries) / requirements.config.step_seconds
                for text, entries in ground_truth.items()
            }
            videos.append(AnnotatedFeatures(features.embeddings, segments))
        return videos

    names = "gmdcsa", "extra_camera", *_CALIBRATION_DATASETS
    datasets = {name: load_videos(name, encoder.requirements) for name in names}
    captaincook_videos = load_videos("captaincook4d", _CAPTAINCOOK_FEATURES)
    camera_videos = datasets.pop("extra_camera")
    gmdcsa_videos = [video for n, video in enumerate(datasets["gmdcsa"]) if n % _HOLDOUT_STRIDE]
    datasets["gmdcsa"] = datasets["gmdcsa"][::_HOLDOUT_STRIDE]

    output_directory.mkdir(parents=True, exist_ok=True)
    export_text_encoder(output_directory)
    embeddings = encoder.embed_texts(read_text(PROMPTS_FILE).splitlines())
    prompts = BackgroundPrompts.from_embeddings(np.stack(list(embeddings.values())))
    prompts.save(backbone, output_directory)
    prompts = BackgroundPrompts.load(backbone, output_directory)  # as rounded to float16
    scale = SimilarityScale.fit(
        prompts, np.vstack([video.features for video in gmdcsa_videos + camera_videos])
    )
    scorer = SimilarityScorer(prompts, scale)

    def search_video(video: AnnotatedFeatures) -> list[VideoSearch]:
        duration_seconds = len(video.features) * backbone.feature_config.step_seconds
        features = Features(video.features, backbone.feature_config, duration_seconds)
        embeddings = encoder.embed_texts(video.segments)
        queries = [scorer.build_query(text, embeddings) for text in video.segments]
        return create_searches(scorer, Index.from_features(features, prompts), queries)

    def create_sampler(videos: Sequence[AnnotatedFeatures]) -> TrackSampler:
        curves = [[search.similarity for search in search_video(video)] for video in videos]
        return TextTrackSampler(videos, curves)

    samplers: list[tuple[TrackSampler, float]] = [
        (create_sampler(gmdcsa_videos), 0.22),
        (create_sampler(camera_videos), 0.1),
        (ExemplarTrackSampler(captaincook_videos), 0.25),
        (simulate_scenes, 0.25),
        (simulate_fixed_camera, 0.18),
    ]
    detector = train_detector(samplers, seed, update_count, progress)
    save_detector(detector, output_directory / BUNDLED_DETECTOR.name)
    export_detector(output_directory)

    def list_cases(videos: Sequence[AnnotatedFeatures]) -> list[tuple[VideoSearch, FloatArray]]:
        return [
            case
            for video in videos
            for case in zip(search_video(video), video.segments.values(), strict=True)
        ]

    model = ProposalModel(output_directory / DETECTOR_GRAPH.name)
    proposals = [
        label_proposals(list_cases(videos), model, PROTOCOLS[name].tiou)
        for name, videos in datasets.items()
    ]
    Calibration(scale, fit_score_weights(proposals)).save(backbone, output_directory)


@contextmanager
def log_progress(task: str, total: float | None) -> Generator[Callable[[float], None]]:
    """A `Progress` that logs the start of `task`, and then its completed amount at intervals."""
    _LOG.info("%s", task)
    last_log_time = time.monotonic()

    def report_progress(completed: float) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            _LOG.info("%s: %.0f%s", task, completed, f" of {total:.0f}" if total else "")

    yield report_progress


def main(
    data_directory: Annotated[Path, typer.Argument(help="See weights/README.md.")],
    output_directory: Path,
    seed: int = 0,
    updates: int = 6000,
) -> None:
    """Rebuild the bundled weights from the data sets in DATA_DIRECTORY."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mqcli").setLevel(logging.INFO)
    torch.set_num_threads(1)  # sums, and so the weights, then do not depend on the core count
    with threadpool_limits(1):
        build_weights(data_directory, output_directory, seed, updates, log_progress)


if __name__ == "__main__":
    typer.run(main)
