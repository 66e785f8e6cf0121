import gzip
import hashlib
import io
import os
import struct
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import desim as ds
from desim.data import images
from desim.errors import FileError, SettingError

REAL_DATA = os.environ.get("DESIM_DATA")
RNG = np.random.default_rng(0)
GREY = RNG.integers(256, size=(12, 1, 28, 28), dtype=np.uint8)
COLOUR = RNG.integers(256, size=(12, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


IDX = {
    "train-images-idx3-ubyte": idx(GREY[:10, 0]),
    "train-labels-idx1-ubyte": idx(LABELS[:10]),
    "t10k-images-idx3-ubyte": idx(GREY[10:, 0]),
    "t10k-labels-idx1-ubyte": idx(LABELS[10:]),
}
BATCHES = {
    name: b"".join(bytes([LABELS[row]]) + COLOUR[row].tobytes() for row in (2 * position, 2 * position + 1))
    for position, name in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"])
}


def sums(*contents):
    return tuple(hashlib.sha256(content).hexdigest() for content in contents)


# Small stand-ins, with no mirror unless a test gives one on loopback.
MNIST = replace(images.MNIST, records=(10, 2), mirrors=(), sha256=sums(*IDX.values()))
CIFAR = replace(images.CIFAR10, records=(10, 2), mirrors=())


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DESIM_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path


@pytest.fixture
def mirror():
    """A loopback server of `files`. It announces `missing_bytes` more than it sends."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = server.files.get(self.path[1:])
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"") + server.missing_bytes))
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.missing_bytes, server.url = {}, 0, f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def zipped():
    return {f"{name}.gz": gzip.compress(content) for name, content in IDX.items()}


def parquet_bytes(pixels, labels, column="img"):
    cells = []
    for image in pixels:
        Image.fromarray(image.transpose(1, 2, 0).squeeze()).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": "x.png"})
    parquet.write_table(pa.table({column: cells, "label": labels.astype(np.int64)}), sink := io.BytesIO())
    return sink.getvalue()


def assert_holds(data, pixels):
    assert (data.features.dtype, data.targets.dtype) == (np.float32, np.int64)
    np.testing.assert_allclose(np.concatenate([data.features, data.test_features]), pixels / 255, atol=1e-7)
    assert (data.targets.tolist(), data.test_targets.tolist()) == (list(range(10)), [0, 1])


@pytest.mark.parametrize(("place", "files"), [("mnist", IDX), ("mnist", zipped()), ("mnist/raw", IDX)])
def test_idx_is_read_plain_or_zipped(cache, place, files):
    write(cache / place, files)
    assert_holds(images.load(MNIST), GREY)


def test_cifar_batches_are_read_as_they_unpack(cache):
    write(cache / "cifar10" / "cifar-10-batches-bin", BATCHES)
    assert_holds(images.load(CIFAR), COLOUR)


@pytest.mark.parametrize(("source", "pixels", "column"), [(MNIST, GREY, "image"), (CIFAR, COLOUR, "img")])
def test_parquet_shards_are_read_in_order(cache, source, pixels, column):
    shards = {"train-00000-of-00002": slice(4), "train-00001-of-00002": slice(4, 10), "test": slice(10, 12)}
    files = {f"{name}.parquet": parquet_bytes(pixels[rows], LABELS[rows], column) for name, rows in shards.items()}
    write(cache / source.name, files)
    assert_holds(images.load(source), pixels)


def test_classes_are_renumbered_in_the_order_given(cache):
    write(cache / "mnist", IDX)
    data = images.load(MNIST, (7, "1"))
    assert (data.classes, data.targets.tolist(), data.test_targets.tolist()) == (("7", "1"), [1, 0], [1])
    np.testing.assert_allclose(data.features, GREY[[1, 7]] / 255, atol=1e-7)
    assert images.load(MNIST, (7, 1), records=1).targets.tolist() == [1]


@pytest.mark.parametrize("classes", [(0, 10), (0, -1), (1, 1), (3,), 3, "01", (0, 1.5)])
def test_bad_classes_are_refused(classes):
    with pytest.raises(SettingError, match="class"):
        images.load(MNIST, classes)


def test_a_download_happens_once_and_falls_back_to_the_next_mirror(cache, mirror, capsys):
    mirror.files = zipped()
    source = replace(MNIST, mirrors=(mirror.url + "gone/", mirror.url))
    assert_holds(images.load(source), GREY)
    assert "100%" in capsys.readouterr().err
    assert sorted(path.name for path in (cache / "mnist").iterdir()) == sorted(mirror.files)
    mirror.files = {}
    assert_holds(images.load(source), GREY)


def test_the_cifar_archive_is_downloaded_and_read(mirror):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w:gz") as archive:
        for name, content in BATCHES.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    mirror.files = {"cifar-10-binary.tar.gz": sink.getvalue()}
    assert_holds(images.load(replace(CIFAR, mirrors=(mirror.url,), sha256=sums(sink.getvalue()))), COLOUR)


@pytest.mark.parametrize(
    ("files", "missing_bytes", "cause"),
    [({}, 0, "404"), (zipped(), 9, "Connection broken"), (dict.fromkeys(zipped(), b"<html>"), 0, "checksum")],
)
def test_a_broken_download_leaves_nothing_and_says_what_to_put_where(cache, mirror, files, missing_bytes, cause):
    mirror.files, mirror.missing_bytes = files, missing_bytes
    with pytest.raises(FileError, match=cause) as caught:
        images.load(replace(MNIST, mirrors=(mirror.url,)))
    assert all(text in str(caught.value) for text in (*IDX, str(cache / "mnist")))
    assert not list((cache / "mnist").iterdir())


FIRST = "train-images-idx3-ubyte"
TEST_TABLE = {"test.parquet": parquet_bytes(COLOUR[10:], LABELS[10:])}


@pytest.mark.parametrize(
    ("source", "files", "cause"),
    [
        (MNIST, {**IDX, FIRST: IDX[FIRST][:-5]}, f"{FIRST}: .* it is truncated"),
        (MNIST, {**IDX, FIRST: IDX[FIRST][:6]}, "truncated"),
        (MNIST, {**IDX, FIRST: gzip.compress(IDX[FIRST])[:-20]}, "truncated"),
        (MNIST, {**IDX, FIRST: b""}, "checksum"),
        (MNIST, {**IDX, FIRST: idx(GREY[2:, 0])}, "checksum"),
        (CIFAR, {**BATCHES, "test_batch.bin": b"abc"}, "test_batch.bin: it has 3 bytes"),
        (CIFAR, {**BATCHES, "test_batch.bin": b"\xff" * 6146}, "labels above 9"),
        (CIFAR, {"cifar-10-binary.tar.gz": b"abc"}, "checksum"),
        (CIFAR, TEST_TABLE, r"no train\*.parquet"),
        (CIFAR, {**TEST_TABLE, "train.parquet": b"PAR1"}, "not Parquet"),
        (CIFAR, {**TEST_TABLE, "train.parquet": parquet_bytes(COLOUR[:3], LABELS[:3])}, "holds 3 records"),
        (CIFAR, {**TEST_TABLE, "train.parquet": parquet_bytes(GREY, LABELS)}, "28 × 28, not 32 × 32"),
        (CIFAR, {**TEST_TABLE, "train.parquet": parquet_bytes(COLOUR, LABELS + 5)}, "labels"),
        (CIFAR, {**TEST_TABLE, "train.parquet": parquet_bytes(COLOUR, LABELS, "photo")}, "but has photo"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(cache, source, files, cause):
    write(cache / source.name, files)
    with pytest.raises(FileError, match=cause):
        images.load(source)


@pytest.mark.parametrize(
    ("source", "load", "records"),
    [(images.MNIST, ds.mnist, (12_665, 2_115)), (images.FASHION_MNIST, ds.fashion_mnist, (12_000, 2_000))],
)
def test_the_real_files_pass_their_checksums(monkeypatch, source, load, records):
    if not REAL_DATA or not source.is_in(Path(REAL_DATA) / source.name):
        pytest.skip(f"needs the IDX files in $DESIM_DATA/{source.name}")
    monkeypatch.setenv("DESIM_DATA", REAL_DATA)
    data = load(classes=(0, 1))
    assert (len(data.targets), len(data.test_targets)) == records
