"""Finding and downloading data. Every address here is a server on loopback."""

import gzip
import hashlib
import http.server
import socket
import struct
import threading
from dataclasses import replace

import numpy as np
import pytest

from jaxsnn.data import flywire, load_flywire, load_mnist, lookup, mnist, read_idx, select_flywire
from jaxsnn.data.lookup import DataFile, locate


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXSNN_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(lookup.platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    return tmp_path / "cache" / "jaxsnn"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content[: self.server.cut])

    def log_message(self, *args):
        pass


class Server(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.cut = {}, [], None
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def publish(self, path, content):
        self.files["/" + path.split("/")[-1]] = content
        return DataFile(path, (self.url,), "sha256:" + hashlib.sha256(content).hexdigest())


@pytest.fixture
def server(cache):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def test_the_cache_is_filled_once_from_the_first_mirror_that_works(server, cache):
    file = replace(server.publish("set/a.gz", b"content"), mirrors=(server.url + "gone/", server.url))
    assert locate([file]) == locate([file]) == files_under(cache) == [cache / "set/a.gz"]
    assert (cache / "set/a.gz").read_bytes() == b"content"
    assert server.requests == ["/gone/a.gz", "/a.gz"]


def test_the_argument_comes_before_the_variable_and_neither_is_downloaded_to(server, tmp_path, monkeypatch):
    file = server.publish("a.gz", b"content")
    monkeypatch.setenv("JAXSNN_DATA", str(tmp_path / "variable"))
    for data, folder in ((None, tmp_path / "variable"), (tmp_path / "given", tmp_path / "given")):
        with pytest.raises(FileNotFoundError) as error:
            locate([file], data)
        assert f"{server.url}a.gz at {folder / 'a.gz'}" in str(error.value)
        folder.mkdir()
        (folder / "a").write_bytes(b"unpacked by the user, so its checksum differs")
        assert locate([file], data) == [folder / "a"]
    assert server.requests == []


def test_a_replaced_file_is_discarded_with_advice(server, cache):
    file = server.publish("set/a.gz", b"old")
    server.files["/a.gz"] = b"new"
    with pytest.raises(OSError, match=r"checksum.*download yourself.*Put "):
        locate([file])
    assert files_under(cache) == []


def test_a_broken_download_leaves_nothing_and_can_be_repeated(server, cache):
    file = server.publish("set/a.gz", b"x" * 1000)
    server.cut = 500
    with pytest.raises(OSError, match="could not download"):
        locate([file])
    assert files_under(cache) == []
    server.cut = None
    assert locate([file])[0].stat().st_size == 1000


def test_offline_the_message_places_every_missing_file(cache):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        with pytest.raises(OSError, match="ConnectionError") as error:
            locate([DataFile(f"set/{name}", (url,), "md5:0") for name in "ab"])
    assert all(f"{url}{name} at {cache / 'set' / name}" in str(error.value) for name in "ab")


def test_flywire_by_name(server, monkeypatch):
    tables = {
        "CONNECTIONS": "pre_root_id,post_root_id,neuropil,syn_count\n7,5,ME_L,2\n7,5,LO_L,3\n",
        "NEURONS": "root_id,nt_type\n7,GABA\n5,ACH\n9,\n",
        "CLASSIFICATION": "root_id,side\n9,left\n5,right\n7,left\n",
    }
    for name, text in tables.items():
        monkeypatch.setattr(flywire, name, server.publish(getattr(flywire, name).path, gzip.compress(text.encode())))
    with pytest.raises(FileNotFoundError, match="within_hemispheres"):
        load_flywire(partial=True)
    assert server.requests == []
    graph = load_flywire()
    assert (graph.ids.tolist(), graph.weights.tolist()) == ([5, 7, 9], [-5])
    assert "FlyWire 783" in graph.description and "partial" not in graph.description
    assert select_flywire("side=left").tolist() == [7, 9]


def test_mnist_by_name(server, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
    contents = (gzip.compress(idx(array)) for array in (images, np.uint8([4, 0, 9])))
    files = [server.publish(file.path, next(contents)) for file in mnist.FILES["test"]]
    monkeypatch.setattr(mnist, "FILES", {"test": files})
    pixels, labels = load_mnist("test")
    assert pixels.dtype == np.uint8 and pixels[2, 28 * 5 + 3] == images[2, 5, 3]
    assert (pixels.shape, labels.tolist()) == ((3, 784), [4, 0, 9])
    with pytest.raises(ValueError, match="'validation', expected 'train' or 'test'"):
        load_mnist("validation")


def test_idx_is_big_endian_and_checked_for_length(tmp_path):
    path, content = tmp_path / "values", idx(np.array([[1, -2, 300]], ">i2"), 0x0B)
    path.write_bytes(content)
    assert read_idx(path).tolist() == [[1, -2, 300]]
    for damaged, cause in (
        (content[:-1], "truncated"),
        (content[:6], "truncated"),
        (b"<html>", "not an IDX"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=cause):
            read_idx(path)


def test_real_mnist(data_dir):
    images, labels = load_mnist("test", data_dir)
    assert images.shape == (10_000, 784) and labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert np.bincount(labels).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
