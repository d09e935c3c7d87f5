"""Finding a data set's files, and downloading them into the user's cache."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from jaxsnn._util.files import PathLike


@dataclass(frozen=True)
class DataFile:
    """A file's place in the data folder and, if it is published, where to get it."""

    path: str
    mirrors: tuple[str, ...] = ()
    checksum: str | None = None  # "algorithm:digest"

    @property
    def urls(self) -> list[str]:
        return [mirror + Path(self.path).name for mirror in self.mirrors]

    def find(self, folder: Path) -> Path | None:
        """The user's copy, which may have been unpacked or packed another way."""
        unpacked = self.path.removesuffix(".gz")
        copies = (folder / (unpacked + suffix) for suffix in ("", ".gz", ".zip"))
        return next((copy for copy in copies if copy.is_file()), None)


def locate(files: Sequence[DataFile], data: PathLike | None = None) -> list[Path]:
    """Paths of `files` under `data`, else $JAXSNN_DATA, else the cache. Only the cache is downloaded to."""
    chosen = data or os.environ.get("JAXSNN_DATA")
    folder = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jaxsnn")
    missing = [file for file in files if not file.find(folder)]
    published = all(file.mirrors for file in missing)
    if missing and (chosen or not published):
        hint = " Or give no data folder and unset JAXSNN_DATA, to download to the cache." if published else ""
        raise FileNotFoundError(f"data is missing. {_placing(missing, folder)}{hint}")
    for done, file in enumerate(missing):
        if failure := _download(file, folder):
            raise OSError(f"could not download {file.path}: {failure}. {_placing(missing[done:], folder)}")
    return [path for file in files if (path := file.find(folder))]


def _placing(files: Sequence[DataFile], folder: Path) -> str:
    places = (f"{(file.urls or [Path(file.path).name])[0]} at {folder / file.path}" for file in files)
    return f"Put {', and '.join(places)}."


def _download(file: DataFile, folder: Path) -> str | None:
    """Try each mirror in turn. Returns why they failed, or None once one has worked."""
    import pooch  # slow to import, and rarely needed

    target = folder / file.path
    failures = []
    for url in file.urls:
        try:
            # pooch writes to a scratch file and renames it only if the checksum matches.
            downloader = pooch.HTTPDownloader(chunk_size=1 << 20)
            pooch.retrieve(url, file.checksum, target.name, target.parent, downloader=downloader)
        except OSError as error:
            failures.append(f"{url} failed ({error.strerror or type(error).__name__})")
        except ValueError:
            failures.append(
                f"{url} does not have the checksum {file.checksum} and was discarded. Try again; if this "
                "repeats, the publisher has replaced the file and results may differ. A copy that you "
                "download yourself is used unchecked"
            )
        else:
            return None
    return "; ".join(failures)
