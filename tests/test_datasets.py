import hashlib
import io
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from torchknn import datasets

CONTENT = b"74\t85\t123\t1\r\n255\t0\t7\t2\r\n"


def zipped(content, name="Skin_NonSkin.txt"):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(name, content)
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body[: self.server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKNN_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(folder, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body, server.cut = 0, 200, zipped(CONTENT), None
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(datasets, "SKIN_URL", f"http://127.0.0.1:{server.server_port}/skin.zip")
        monkeypatch.setattr(datasets, "SKIN_SHA256", hashlib.sha256(CONTENT).hexdigest())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_iris_has_fishers_values():
    features, labels, names = datasets.load_iris()
    assert features.shape == (150, 4)
    assert features[[34, 37]].tolist() == [[4.9, 3.1, 1.5, 0.2], [4.9, 3.6, 1.4, 0.1]]
    assert labels.tolist() == ["setosa"] * 50 + ["versicolor"] * 50 + ["virginica"] * 50
    assert names == ["sepal_length", "sepal_width", "petal_length", "petal_width"]


def test_skin_is_downloaded_once_with_progress(server, folder):
    calls = []
    features, labels, names = datasets.load_skin(progress=lambda *counts: calls.append(counts))
    assert features.dtype == np.uint8
    assert features.tolist() == [[74, 85, 123], [255, 0, 7]]
    assert (labels.tolist(), names) == (["skin", "non-skin"], ["blue", "green", "red"])
    assert calls[-1] == (len(server.body), len(server.body))
    datasets.load_skin()
    assert server.requests == 1
    assert [path.read_bytes() for path in folder.iterdir()] == [CONTENT]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"cut": 40}, "cut off"),
        ({"body": zipped(b"1\t2\t3\t1\r\n")}, "checksum"),
        ({"body": zipped(CONTENT, "other.txt")}, "no item named"),
        ({"body": b"<html>Please log in</html>"}, "not a zip"),
        ({"status": 404}, "Not Found"),
    ],
)
def test_a_bad_download_leaves_nothing(server, folder, fault, message):
    vars(server).update(fault)
    with pytest.raises(OSError, match=message):
        datasets.load_skin()
    assert not list(folder.glob("*"))


def test_offline_message_says_where_to_get_and_put_the_file(server, folder, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(datasets, "SKIN_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/skin.zip")
        with pytest.raises(OSError) as caught:
            datasets.load_skin()
    assert all(part in str(caught.value) for part in (datasets.SKIN_URL, str(folder), "TORCHKNN_DATA"))


def test_a_file_already_present_is_used_as_it_is(server, folder):
    folder.mkdir()
    (folder / "Skin_NonSkin.txt").write_text("1 2 3 2\n")
    assert datasets.load_skin().features.tolist() == [[1, 2, 3]]
    assert server.requests == 0


@pytest.mark.parametrize("content", ["", "<html>", "1\t2\t3\n", "1\t2\t3\t7\n", "1\t2\t300\t1\n"])
def test_a_damaged_file_is_named(server, folder, content):
    folder.mkdir()
    (folder / "Skin_NonSkin.txt").write_text(content)
    with pytest.raises(ValueError, match=r"Skin_NonSkin\.txt is not the skin data"):
        datasets.load_skin()


def test_the_default_folder_is_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("TORCHKNN_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path))
    assert datasets.data_folder() == tmp_path / "torchknn"


def test_the_real_skin_data(shared_data):
    assert hashlib.sha256((shared_data / "Skin_NonSkin.txt").read_bytes()).hexdigest() == datasets.SKIN_SHA256
    features, labels, _ = datasets.load_skin()
    assert features.shape == (245_057, 3)
    assert (labels[:50_859] == "skin").all() and (labels[50_859:] == "non-skin").all()
