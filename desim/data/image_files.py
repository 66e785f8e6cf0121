"""The file formats of the image data sets. Images come back as bytes, records × channels × height × width."""

import hashlib
import io
import math
import struct
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from desim.arrays import Array
from desim.errors import FileError
from desim.files.text import read_bytes

CIFAR_SHAPE = (3, 32, 32)


def damaged(path: Path, cause: object) -> FileError:
    return FileError(f"cannot use {path}: {cause}. Replace it, or delete it to have the data set downloaded")


def check_sum(path: Path, content: bytes, sha256: str) -> None:
    if hashlib.sha256(content).hexdigest() != sha256:
        raise damaged(path, "its checksum is wrong, so it is truncated, damaged or belongs to another data set")


def read_idx(path: Path, sha256: str) -> Array:
    """Plain or gzipped. The sum is of the plain bytes, since mirrors compress them differently."""
    content = read_bytes(path)
    check_sum(path, content, sha256)
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    array = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    return array[:, None] if array.ndim == 3 else array


def read_cifar_archive(path: Path, sha256: str) -> dict[str, bytes]:
    """Each file's content by its name. Nothing is unpacked to disk."""
    content = path.read_bytes()
    check_sum(path, content, sha256)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {Path(member.name).name: file.read() for member in archive if (file := archive.extractfile(member))}


def parse_cifar(path: Path, content: bytes, records: int) -> tuple[Array, Array]:
    """Each record is a label and then three colour planes."""
    record_bytes = 1 + math.prod(CIFAR_SHAPE)
    if len(content) != records * record_bytes:
        raise damaged(path, f"it has {len(content):,} bytes, where a CIFAR-10 batch has {records * record_bytes:,}")
    table = np.frombuffer(content, np.uint8).reshape(records, record_bytes)
    if table[:, 0].max() > 9:
        raise damaged(path, "it has labels above 9, so it is not CIFAR-10")
    return table[:, 1:].reshape(-1, *CIFAR_SHAPE), table[:, 0]


def read_parquet(path: Path, shape: Sequence[int], classes: int) -> tuple[Array, Array]:
    """Hugging Face's layout: encoded images under `image` or `img`, and a `label`."""
    import pyarrow as pa
    from PIL import Image
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
    except (pa.ArrowException, OSError) as error:
        raise damaged(path, "it is truncated, or not Parquet") from error
    column = next((name for name in ("image", "img") if name in table.column_names), None)
    if column is None or "label" not in table.column_names:
        raise damaged(path, f"it needs the columns image (or img) and label, but has {', '.join(table.column_names)}")
    labels = table["label"].to_numpy()
    if labels.dtype.kind not in "iu" or not np.isin(labels, range(classes)).all():
        raise damaged(path, f"its labels are not all whole numbers from 0 to {classes - 1}")
    channels, height, width = shape
    images = np.empty((len(labels), *shape), np.uint8)
    for row, cell in enumerate(table[column].to_pylist()):
        try:
            image = Image.open(io.BytesIO(cell["bytes"]), formats=("PNG", "JPEG"))
            if image.size != (width, height):
                raise damaged(path, f"its image {row} is {image.width} × {image.height}, not {width} × {height}")
            pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"))
        except (OSError, TypeError, KeyError, SyntaxError) as error:
            raise damaged(path, f"its row {row} holds no whole PNG or JPEG image") from error
        images[row] = pixels.reshape(height, width, channels).transpose(2, 0, 1)
    return images, labels
