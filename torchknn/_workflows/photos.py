"""Finding skin in a photo, by classifying each of its distinct colours once."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from torchknn._tables import limits
from torchknn._tables.infer.reading import read_examples
from torchknn._tables.io.overwriting import refuse_overwrite
from torchknn._util.atomic import replacing
from torchknn._util.errors import Argument, InputError

from .predictor import Predictor, is_unanswered
from .scale_choice import Gain

_COLOURS = 1 << 24
_SKIN, _NO_ANSWER = 1, 2
_BAND_PIXELS = 1 << 18
_BATCH_COLOURS = 1 << 19
_WITH_ALPHA = ("PNG", "WEBP", "TIFF")
_SAVING: dict[str, Any] = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
_TINT = (0, 255, 96)  # far from any skin tone


class Segmentation(NamedTuple):
    width: int
    height: int
    colours: int  # distinct ones
    skin_share: float  # of the pixels, from 0 to 1
    abstained: float  # the share with no voter, which is not taken for skin
    device: str
    scale: str | None
    gain: Gain | None


def segment(
    photo: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    overlay: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Segmentation:
    """Write a mask with skin white and the rest black; or with `overlay`, the photo with its skin tinted.

    `settings` are the model's. Transparent pixels, and those with no voter, are not skin. `progress` follows
    the download of the skin data, if that is needed, and then the colours.
    """
    refuse_overwrite(output, [photo], "output")
    kind = Image.registered_extensions().get(Path(output).suffix.lower(), "")
    if kind not in Image.SAVE:
        raise InputError(Argument("output"), f" {output} must end in a picture's suffix, such as .png")
    image = open_photo(photo)
    verdicts = np.zeros(_COLOURS, dtype=np.uint8)
    for _, colours, _ in _bands(image):
        verdicts[colours] = _SKIN
    distinct = np.flatnonzero(verdicts.view(bool)).astype("<u4")

    examples = read_examples("skin", progress=progress)
    predictor = Predictor.train(examples, settings or {}, len(distinct))
    skin_class = examples.schema.classes.index("skin")
    for start in range(0, len(distinct), _BATCH_COLOURS):
        batch = distinct[start : start + _BATCH_COLOURS]
        blue_green_red = batch.view(np.uint8).reshape(-1, 4)[:, 2::-1]
        predicted = predictor.predict(np.ascontiguousarray(blue_green_red))
        verdicts[batch] = np.where(is_unanswered(predicted), _NO_ANSWER, _SKIN * (predicted == skin_class))
        if progress:
            progress(start + len(batch), len(distinct))

    skin, unanswered = np.empty((image.height, image.width), dtype=bool), 0
    for rows, colours, visible in _bands(image):
        found = verdicts[colours] * visible
        skin[rows] = found == _SKIN
        unanswered += int(np.count_nonzero(found == _NO_ANSWER))
    result = _tinted(image, skin) if overlay else Image.fromarray(skin.view(np.uint8) * np.uint8(255))
    if result.mode == "RGBA" and kind not in _WITH_ALPHA:
        result = result.convert("RGB")
    with replacing(output) as draft:
        result.save(draft, kind, **_SAVING.get(kind, {}))
    return Segmentation(
        image.width,
        image.height,
        len(distinct),
        float(np.count_nonzero(skin) / skin.size),
        float(unanswered / skin.size),
        str(predictor.model.device_),
        predictor.model.scale,
        predictor.gain,
    )


def open_photo(path: str | os.PathLike[str]) -> Image.Image:
    """A photo the right way up, as RGB, or as RGBA if it has transparency."""
    too_large = f"{path} has over {limits.PIXELS:,} pixels, which is the limit. Scale it down"
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(file)
            if image.width * image.height > limits.PIXELS:
                raise Image.DecompressionBombError
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        except Image.DecompressionBombError:
            raise InputError(too_large) from None
        except UnidentifiedImageError:
            raise InputError(f"{path} is not a picture in a known format, such as JPEG or PNG") from None
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{path} is damaged or cut short: {error}") from None
    if image.mode.startswith("I"):  # Converting 16-bit grey directly would clip it to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _bands(image: Image.Image) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """A few rows at a time: which, their colours as red + 256 green + 65536 blue, and what is visible."""
    step = max(_BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, step):
        band = image.crop((0, top, image.width, min(top + step, image.height))).convert("RGBA")
        pixels = np.asarray(band).view("<u4")[..., 0]
        yield slice(top, top + step), pixels & (_COLOURS - 1), pixels >= _COLOURS


def _tinted(image: Image.Image, skin: np.ndarray) -> Image.Image:
    image.paste(_TINT, mask=Image.fromarray(skin.view(np.uint8) * np.uint8(128)))
    return image
