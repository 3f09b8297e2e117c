"""Write Charades' 157 classes as a data directory for models.py."""

import csv
from itertools import cycle
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from shared import load_charades_embeddings

_SUBSET_CYCLE = ["train"] * 7 + ["val"] + ["test"] * 2


def main(
    embeddings_directory: Annotated[
        Path, typer.Argument(description="The directory of .npz files.")
    ],
    annotations: Annotated[Path, typer.Argument(description="Charades_v1_test.csv.")],
    output_directory: Annotated[Path, typer.Argument(description="Must not exist.")],
) -> None:
    """Write inputs/ and moments.csv, without the moments that have no positive length.

    Videos, sorted by id, are assigned to train, val and test in the ratio 7:1:2.
    """
    embeddings = load_charades_embeddings(embeddings_directory)
    with annotations.open(newline="") as file:
        actions = {row["id"]: row["actions"] for row in csv.DictReader(file)}
    lines = [
        f"{video_id},{label},{start},{end},{subset}\n"
        for video_id, subset in zip(embeddings, cycle(_SUBSET_CYCLE))
        for label, start, end in map(str.split, filter(None, actions[video_id].split(";")))
        if float(start) < float(end)
    ]
    output_directory.mkdir(parents=True)
    (output_directory / "inputs").mkdir()
    for video_id, video_embeddings in embeddings.items():
        np.save(output_directory / "inputs" / f"{video_id}.npy", video_embeddings)
    header = "video,action,start,end,subset\n"
    (output_directory / "moments.csv").write_text("".join([header, *lines]))


if __name__ == "__main__":
    typer.run(main)
