"""A data set in which each class raises four feature dimensions, and a small detector for it."""

import numpy as np

CLASSES = ("Wash_Dishes", '"cut_/_chop_a_vegetable,_or_meat"')
FEATURE_DIM, STEP_SECONDS = 12, 0.5
TINY_SETTINGS = {"width": 32, "mlp_width": 64, "heads": 2, "levels": 3, "block_steps": 8}
TINY_TRAIN_OPTIONS = {"settings": TINY_SETTINGS, "step_seconds": STEP_SECONDS, "device": "cpu"}
# name: (subset, duration, moments as (class index, start, end)), in seconds
VIDEOS = {
    "a": ("train", 30, [(0, 3, 10), (1, 18, 26)]),
    "b": ("train", 24, [(1, 2, 7)]),
    "c": ("train", 32, [(0, 20, 30), (1, 8, 14)]),
    "d": ("train", 20, [(0, 9, 14)]),
    "e": ("val", 28, [(1, 12, 20), (0, 2, 8)]),
}


def make_embeddings(seconds, moments, seed=0):
    """Return `seconds` of noisy features with `moments`, which are (class index, start, end)."""
    embeddings = np.random.default_rng(seed).normal(
        0, 0.3, (int(seconds / STEP_SECONDS), FEATURE_DIM)
    )
    for label, start, end in moments:
        steps = slice(int(start / STEP_SECONDS), int(end / STEP_SECONDS))
        embeddings[steps, 4 * label : 4 * label + 4] += 2
    return embeddings.astype(np.float16).astype(np.float32)


def write_dataset(directory):
    """Write VIDEOS as features/*.npy and moments.csv in `directory`, and return `directory`."""
    (directory / "features").mkdir()
    lines = ["video\taction\tstart\tend\tsubset"]
    for seed, (name, (subset, seconds, moments)) in enumerate(VIDEOS.items()):
        np.save(directory / "features" / f"{name}.npy", make_embeddings(seconds, moments, seed))
        for label, start, end in moments:
            escaped_label = CLASSES[label].replace('"', '""')
            lines.append(f'{name}\t"{escaped_label}"\t{start}\t{end}\t{subset}')
    (directory / "moments.csv").write_text("\n".join(lines))
    return directory


def make_ego4d_annotations(clips, split="val", video="whole"):
    """Return Ego4D's JSON for one `video`. `clips` maps a clip's uid to (start, end, moments)."""
    clip_records = [
        {
            "clip_uid": uid,
            "video_start_sec": start,
            "video_end_sec": end,
            "annotations": [{"labels": _make_ego4d_labels(moments)}],
        }
        for uid, (start, end, moments) in clips.items()
    ]
    return {"videos": [{"video_uid": video, "split": split, "clips": clip_records}]}


def _make_ego4d_labels(moments):
    """Return a primary label for each of `moments`, and a non-primary one that readers ignore."""
    labels = [
        {"label": CLASSES[label], "primary": True, "start_time": start, "end_time": end}
        for label, start, end in moments
    ]
    return [*labels, {"label": "rare", "primary": False, "start_time": 0, "end_time": 1}]
