"""Where data sets are kept, and how they get there."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pooch

from desim.errors import FileError


def data_folder(name: str) -> Path:
    """`$DESIM_DATA/name`, or the same under the user's cache."""
    return Path(os.environ.get("DESIM_DATA") or pooch.os_cache("desim")).expanduser() / name


def download(mirrors: Sequence[str], target: Path, check: Callable[[Path], object], by_hand: str) -> None:
    """From the first mirror whose file passes `check`. `by_hand` tells a user who is offline which files to fetch."""

    # In place of pooch's checksum, since mirrors compress the same bytes differently.
    def checked(url: str, staged: str, cache: pooch.Pooch) -> None:
        pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=20)(url, staged, cache)
        check(Path(staged))

    causes = []
    for mirror in mirrors:
        try:
            pooch.Pooch(target.parent, mirror, {target.name: None}).fetch(target.name, downloader=checked)
            return
        except FileError:
            causes.append(f"{mirror} sent a file that fails its checksum")
        except OSError as error:  # The errors of `requests` are among these.
            causes.append(f"{mirror}: {error}")
    raise FileError(
        f"could not download {target.name} ({'; '.join(causes)}). To work offline, put {by_hand} in {target.parent}, "
        f"or set DESIM_DATA to a folder that has them under {target.parent.name}/"
    )
