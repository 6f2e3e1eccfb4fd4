import numpy as np
import pytest
from PIL import Image
from tabular import refusal, run, small_skin_file

import torchknn
from torchknn._tables import limits
from torchknn._workflows import photos

SKIN, BLUE = (222, 152, 122), (122, 152, 222)
MASK = [[255, 0, 0], [255, 255, 0]]
PHOTO = Image.fromarray(np.where(np.array(MASK)[..., None], SKIN, BLUE).astype(np.uint8))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKNN_DATA", str(small_skin_file(tmp_path).parent))
    monkeypatch.chdir(tmp_path)


def segmented(image, *options, **saving):
    image.save("photo.png", **saving)
    run("segment", "photo.png", "--output", "mask.png", *options)
    with Image.open("mask.png") as mask:
        return np.asarray(mask).tolist()


@pytest.mark.parametrize(
    "image", [PHOTO, PHOTO.quantize(2), PHOTO.convert("RGBA")], ids=lambda image: image.mode
)
def test_skin_is_white_with_the_channels_in_the_right_order(image):
    assert segmented(image) == MASK


@pytest.mark.parametrize("mode", ["L", "LA", "1"])
def test_grey_photos(mode):
    assert segmented(PHOTO.convert(mode)) == [[0, 0, 0], [0, 0, 0]]


def test_sixteen_bit_grey_is_scaled_rather_than_clipped():
    Image.fromarray(np.uint16([[0x8000]])).save("deep.png")
    assert photos.open_photo("deep.png").getpixel((0, 0)) == (128, 128, 128)


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert segmented(PHOTO, exif=exif) == np.rot90(MASK, -1).tolist()


def test_transparent_pixels_are_not_skin():
    image = PHOTO.convert("RGBA")
    image.putpixel((0, 0), (*SKIN, 0))
    assert segmented(image) == [[0, 0, 0], [255, 255, 0]]


def test_overlay_tints_the_skin_alone():
    changed = (np.array(segmented(PHOTO, "--overlay")) != np.asarray(PHOTO)).any(axis=2)
    assert (255 * changed).tolist() == MASK


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "bmp"])
def test_other_output_formats(suffix):
    PHOTO.convert("RGBA").save("photo.png")
    run("segment", "photo.png", "--overlay", "--output", f"tinted.{suffix}")
    with Image.open(f"tinted.{suffix}") as tinted:
        assert tinted.size == PHOTO.size


def test_each_colour_is_classified_once(monkeypatch):
    asked, predict = [], torchknn.KNNClassifier.predict
    monkeypatch.setattr(
        torchknn.KNNClassifier, "predict", lambda self, X: asked.append(len(X)) or predict(self, X)
    )
    PHOTO.resize((900, 600), Image.Resampling.NEAREST).save("photo.png")
    report = run("segment", "photo.png", "--output", "mask.png", "--json").json
    assert (asked, report["colours"], report["skin_share"]) == ([2], 2, 0.5)


def test_mistakes(tmp_path, monkeypatch):
    PHOTO.resize((300, 200)).save("photo.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "photo.png").read_bytes()[:200])
    assert "would overwrite" in refusal("segment", "photo.png", "--output", "photo.png")
    assert "such as .png" in refusal("segment", "photo.png", "--output", "mask")
    assert "not a picture" in refusal("segment", "Skin_NonSkin.txt", "--output", "mask.png")
    assert "cut short" in refusal("segment", "cut.png", "--output", "mask.png")
    monkeypatch.setattr(limits, "PIXELS", 5)
    assert "limit" in refusal("segment", "photo.png", "--output", "mask.png")
    assert not (tmp_path / "mask.png").exists()
