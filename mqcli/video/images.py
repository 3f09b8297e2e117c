"""Reading a still image in the same form as a sampled video frame."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mqcli.errors import FileError
from mqcli.utils.filesystem import wrap_os_errors
from mqcli.video.decoder import FrameBatch

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP")


def read_image(path: Path, side_px: int) -> FrameBatch:
    """Return the image at `path` as a batch of one frame, resized to a square of `side_px`.

    Its EXIF orientation is applied, and transparent pixels are composited over white.

    Raises:
        FileError: The file is unreadable, truncated, too large, or in an unsupported format.
    """
    with wrap_os_errors(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = ImageOps.exif_transpose(Image.open(file, formats=_FORMATS))
            if image.mode.startswith("I;16"):  # `convert` would clip 16-bit values, not scale them
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA").resize((side_px, side_px), Image.Resampling.BILINEAR)
        except Image.DecompressionBombError as error:
            raise FileError(path, "has too many pixels; scale it down") from error
        except (OSError, ValueError, SyntaxError) as error:
            cause = f"not a complete image in one of the formats {', '.join(_FORMATS)}"
            raise FileError(path, cause) from error
    opaque_image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return FrameBatch.from_frames([(np.asarray(opaque_image.convert("RGB")), 0.0)])
