"""Reading the files that --like names."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from mqcli.errors import FileError
from mqcli.video.images import read_image
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, read_clip

VIDEO = CLIPS_DIRECTORY / "carphone_pristine.mp4"


@pytest.fixture
def gray_image():
    return Image.fromarray(read_clip("bigbuckbunny")[20]).convert("L")


@pytest.mark.parametrize(
    ("like", "message"),
    [("missing.jpg", "missing.jpg: no such file"), (f"{VIDEO}@9-12", "0:04.0, before 0:09.0")],
    ids=["missing file", "range after end"],
)
def test_query_rejects_unreadable_exemplar(searcher, like, message):
    with pytest.raises(FileError, match=message):
        list(searcher.query(VIDEO, like=like))


def test_read_image_normalizes_orientation_bit_depth_and_color_mode(gray_image, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate clockwise to display
    gray_image.save(tmp_path / "plain.png")
    gray_image.rotate(90, expand=True).save(tmp_path / "rotated.jpg", exif=exif, quality=95)
    Image.fromarray(np.asarray(gray_image).astype(np.uint16) * 257).save(tmp_path / "16-bit.png")
    gray_image.convert("CMYK").save(tmp_path / "cmyk.tif")
    expected = read_image(tmp_path / "plain.png", 32).pixels.astype(int)
    for filename in ("rotated.jpg", "16-bit.png", "cmyk.tif"):
        assert np.abs(read_image(tmp_path / filename, 32).pixels - expected).max() < 8


def test_read_image_makes_transparent_pixels_white(tmp_path):
    Image.new("RGBA", (9, 9)).save(path := tmp_path / "transparent.png")
    assert read_image(path, 4).pixels.min() == 255


def test_read_image_rejects_truncated_file(gray_image, tmp_path):
    gray_image.save(path := tmp_path / "truncated.png")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(FileError, match=r"truncated\.png: .*JPEG"):
        read_image(path, 32)
