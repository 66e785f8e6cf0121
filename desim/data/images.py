"""MNIST, Fashion-MNIST and CIFAR-10, from `$DESIM_DATA` or downloaded once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.data import image_files
from desim.data.dataset import Dataset
from desim.errors import FileError, SettingError
from desim.files.cache import data_folder, download

Part = tuple[Array, Array]  # Images and labels.

_IDX_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_NAMES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")


@dataclass(frozen=True)
class Source(ABC):
    """One data set as its makers publish it."""

    name: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]
    records: tuple[int, int]  # For training and for testing.
    mirrors: tuple[str, ...]
    sha256: tuple[str, ...]

    @abstractmethod
    def is_in(self, folder: Path) -> bool: ...

    @abstractmethod
    def read(self, folder: Path) -> Sequence[Part]:
        """The training and test parts, after downloading what is missing."""


class IdxSource(Source):
    def is_in(self, folder: Path) -> bool:
        return all(self._find(folder, name) for name in _IDX_NAMES)

    def read(self, folder: Path) -> Sequence[Part]:
        arrays = []
        for name, sha256 in zip(_IDX_NAMES, self.sha256, strict=True):
            read = partial(image_files.read_idx, sha256=sha256)
            path = self._find(folder, name)
            if path is None:
                path = folder / f"{name}.gz"
                by_hand = f"{', '.join(_IDX_NAMES)} (each plain or .gz), or train.parquet and test.parquet,"
                download(self.mirrors, path, read, by_hand)
            arrays.append(read(path))
        return (arrays[0], arrays[1]), (arrays[2], arrays[3])

    @staticmethod
    def _find(folder: Path, name: str) -> Path | None:
        return _find(folder, name, f"{name}.gz", name.replace("-idx", ".idx"))


class CifarSource(Source):
    def is_in(self, folder: Path) -> bool:
        return bool(_find(folder, _CIFAR_ARCHIVE)) or all(_find(folder, name) for name in _CIFAR_NAMES)

    def read(self, folder: Path) -> Sequence[Part]:
        paths = [path for name in _CIFAR_NAMES if (path := _find(folder, name))]
        if len(paths) == len(_CIFAR_NAMES):
            files = [(path, path.read_bytes()) for path in paths]
        else:
            read = partial(image_files.read_cifar_archive, sha256=self.sha256[0])
            archive = _find(folder, _CIFAR_ARCHIVE) or folder / _CIFAR_ARCHIVE
            if not archive.exists():
                by_hand = f"{_CIFAR_ARCHIVE}, or its six .bin files, or train.parquet and test.parquet,"
                download(self.mirrors, archive, read, by_hand)
            contents = read(archive)
            files = [(archive, contents[name]) for name in _CIFAR_NAMES]
        *training, test = (image_files.parse_cifar(path, content, self.records[1]) for path, content in files)
        return _join(training), test


MNIST = IdxSource(
    "mnist",
    tuple("0123456789"),
    (1, 28, 28),
    (60_000, 10_000),
    ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
    (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
FASHION_MNIST = IdxSource(
    "fashion_mnist",
    ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    (1, 28, 28),
    (60_000, 10_000),
    (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)
CIFAR10 = CifarSource(
    "cifar10",
    ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    image_files.CIFAR_SHAPE,
    (50_000, 10_000),
    ("https://www.cs.toronto.edu/~kriz/",),
    ("c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",),
)


def _find(folder: Path, *names: str) -> Path | None:
    """Archives unpack into a folder of their own, so look one level down too."""
    places = (path for prefix in ("", "[!.]*/") for name in names for path in sorted(folder.glob(prefix + name)))
    return next((path for path in places if path.is_file()), None)


def _join(parts: Iterable[Part]) -> Part:
    images, labels = zip(*parts, strict=True)
    return np.concatenate(images), np.concatenate(labels)


def _read(source: Source) -> Sequence[Part]:
    folder = data_folder(source.name)
    tables = {
        part: sorted(folder.glob(f"{part}*.parquet")) or sorted(folder.glob(f"*/{part}*.parquet"))
        for part in ("train", "test")
    }
    if source.is_in(folder) or not any(tables.values()):
        return source.read(folder)
    parts = []
    for (part, paths), records in zip(tables.items(), source.records, strict=True):
        if not paths:
            raise FileError(f"{folder} has Parquet files, but no {part}*.parquet: add it")
        parts.append(_join(image_files.read_parquet(path, source.shape, len(source.classes)) for path in paths))
        if len(parts[-1][1]) != records:
            raise FileError(
                f"{part}*.parquet in {folder} holds {len(parts[-1][1]):,} records, but {source.name} has {records:,}: "
                "a file is missing, repeated or from another data set"
            )
    return parts


def _positions(source: Source, classes: Iterable[int | str] | None) -> list[int]:
    if classes is None:
        return list(range(len(source.classes)))
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise SettingError(f"classes must be a list of numbers or names, such as (0, 1), not {classes!r}")
    chosen = []
    for label in classes:
        known = isinstance(label, Integral) and 0 <= int(label) < len(source.classes)
        name = source.classes[int(label)] if known else checks.choice("class", str(label), source.classes)
        chosen.append(source.classes.index(name))
    if len(chosen) < 2 or len(set(chosen)) < len(chosen):
        raise SettingError(f"classes must name at least two classes, each once, not {classes!r}")
    return chosen


def load(source: Source, classes: Iterable[int | str] | None = None, records: int | None = None) -> Dataset:
    """The first `records` training and test records of `classes`, whose targets are their positions in that list."""
    if records is not None:
        checks.count("records", records)
    chosen = _positions(source, classes)
    renumbered = np.full(len(source.classes), -1, np.int64)
    renumbered[chosen] = range(len(chosen))
    arrays = []
    for images, labels in _read(source):
        targets = renumbered[labels]
        kept = np.flatnonzero(targets >= 0)[:records]
        arrays += [np.divide(images[kept], 255, dtype=np.float32), targets[kept]]
    names = tuple(source.classes[position] for position in chosen)
    title = source.name if classes is None else f"{source.name} ({', '.join(names)})"
    return Dataset(title, arrays[0], arrays[1], arrays[2], arrays[3], names)


def mnist(classes: Iterable[int | str] | None = None, *, records: int | None = None) -> Dataset:
    """Handwritten digits (LeCun, Cortes and Burges): 60,000 + 10,000 images of 1 × 28 × 28, with pixels in [0, 1]."""
    return load(MNIST, classes, records)


def fashion_mnist(classes: Iterable[int | str] | None = None, *, records: int | None = None) -> Dataset:
    """Clothes (Xiao, Rasul and Vollgraf): 60,000 + 10,000 images of 1 × 28 × 28, with pixels in [0, 1]."""
    return load(FASHION_MNIST, classes, records)


def cifar10(classes: Iterable[int | str] | None = None, *, records: int | None = None) -> Dataset:
    """Photographs (Krizhevsky): 50,000 + 10,000 images of 3 × 32 × 32, with pixels in [0, 1]."""
    return load(CIFAR10, classes, records)
