"""The two example data sets. data/CREDITS.md names their authors."""

import hashlib
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ._util.atomic import replacing
from ._util.errors import InputError

__all__ = ["Dataset", "data_folder", "load_iris", "load_skin"]

SKIN_FILE = "Skin_NonSkin.txt"
SKIN_URL = "https://archive.ics.uci.edu/static/public/229/skin+segmentation.zip"
SKIN_SHA256 = "e30c0a845385dcc95a45c45ed263465674a49638e98ef740afd520769c7714a4"
SKIN_CLASSES = ("non-skin", "skin")
_MOST_BYTES = 16 << 20  # The file has 3.4 MB, so anything larger is some other file.


class Dataset(NamedTuple):
    """A data set, as NumPy arrays.

    Attributes:
        features: Of shape (rows, columns).
        labels: Text, of shape (rows,).
        feature_names: A name for each column.

    Examples:
        >>> iris = load_iris()
        >>> iris.features.shape, iris.labels.shape
        ((150, 4), (150,))
    """

    features: np.ndarray
    labels: np.ndarray
    feature_names: list[str]


def load_iris() -> Dataset:
    """Fisher's 150 irises, which come with the package.

    Returns:
        `features` of shape (150, 4): the length and width of sepal and petal, in centimetres, as float64.
        `labels` of shape (150,): the species. `feature_names`: a name for each column.

    Examples:
        >>> features, labels, feature_names = load_iris()
        >>> features[0].tolist(), str(labels[0]), feature_names[0]
        ([5.1, 3.5, 1.4, 0.2], 'setosa', 'sepal_length')
    """
    package = Path(__file__).parent  # data/ is installed inside it, and lies beside it in a checkout
    folder = package / "data" if (package / "data").is_dir() else package.parent / "data"
    text = (folder / "iris.csv").read_text(encoding="utf-8")
    header, *rows = (line.split(",") for line in text.splitlines())
    features = np.array([row[:-1] for row in rows], dtype=np.float64)
    return Dataset(features, np.array([row[-1] for row in rows]), header[:-1])


def load_skin(*, progress: Callable[[int, int], None] | None = None) -> Dataset:
    """UCI's 245,057 pixels, each of which is skin or not.

    The first call downloads the file into `data_folder()`. A file that is already there is used as it is.

    Args:
        progress: Called during a download with the bytes so far and their total, which is 0 if unknown.

    Returns:
        `features` of shape (245057, 3): blue, green and red, as uint8. `labels` of shape (245057,):
        `skin` or `non-skin`. `feature_names`: a name for each column.

    Raises:
        OSError: The download failed. The message says where to get the file, and where to put it.
        ValueError: The file in the folder is not the skin data.

    Examples:
        >>> if (data_folder() / "Skin_NonSkin.txt").exists():  # Leave this line out to download it.
        ...     features, labels, feature_names = load_skin()
        ...     assert feature_names == ["blue", "green", "red"] and len(features) == len(labels)
    """
    path = data_folder() / SKIN_FILE
    if not path.exists():
        _download_skin(path, progress)
    try:
        if not path.stat().st_size:
            raise ValueError("it is empty")
        table = np.loadtxt(path, dtype=np.int32, ndmin=2, encoding="utf-8-sig")
        if table.shape[1] != 4 or table[:, 3].min() < 1 or table[:, 3].max() > 2 or (table >> 8).any():
            raise ValueError("each line must hold blue, green and red from 0 to 255, and 1 or 2")
    except ValueError as error:
        raise InputError(f"{path} is not the skin data ({error}); delete it to download it again") from None
    labels = np.array(SKIN_CLASSES).take(2 - table[:, 3])
    return Dataset(table[:, :3].astype(np.uint8), labels, ["blue", "green", "red"])


def data_folder() -> Path:
    """Where downloads are kept.

    Returns:
        The folder in the environment variable `TORCHKNN_DATA`, or else `torchknn` in the user's cache
        folder. It may not exist yet.

    Examples:
        >>> isinstance(data_folder() / "Skin_NonSkin.txt", Path)
        True
    """
    if chosen := os.environ.get("TORCHKNN_DATA"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("torchknn", appauthor=False, opinion=False)


def _download_skin(path: Path, progress: Callable[[int, int], None] | None) -> None:
    import http.client
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(_fetch(SKIN_URL, progress)) as archive, archive.open(SKIN_FILE) as member:
            content = member.read(_MOST_BYTES)
        if hashlib.sha256(content).hexdigest() != SKIN_SHA256:
            raise OSError("its SHA-256 checksum is wrong")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)
    except (OSError, KeyError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(
            f"could not download the skin data: {getattr(error, 'reason', error)}. Get {SKIN_URL} and unzip "
            f"{SKIN_FILE} into {path.parent}, or set TORCHKNN_DATA to a folder that holds it"
        ) from error


def _fetch(url: str, progress: Callable[[int, int], None] | None) -> io.BytesIO:
    import urllib.request

    received = io.BytesIO()
    with urllib.request.urlopen(url, timeout=30) as response:
        total = response.length or 0
        while piece := response.read(1 << 15):
            received.write(piece)
            if received.tell() > _MOST_BYTES:
                raise OSError("the server sent far more than the file holds")
            if progress:
                progress(received.tell(), total)
    if received.tell() < total:
        raise OSError(f"it was cut off after {received.tell():,} of {total:,} bytes")
    return received
