"""Downloads large files so that they can go on after any interruption, a kill included.

huggingface_hub cannot, since it writes under a name that is new in each process. Here the bytes so
far lie in FILE.partial, and the folder's `version` says what they belong to.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import httpx2
import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from hi.errors import HiError
from hi.local.progress import Meter, Progress
from hi.local.store import bytes_in
from hi.wording import in_bytes

_BYTES_PER_REQUEST = 4 << 30  # the hub puts no more than 50 GB in one answer
_PAUSE_SECONDS = (0, 1, 2, 4, 8)  # after each failure, until a try brings something again
_PASSING = (408, 429, 500, 502, 503, 504)


class Remote(NamedTuple):
    name: str
    url: str
    size: int
    version: str
    sha256: str | None


def download(remotes: Sequence[Remote], folder: Path, progress: Progress) -> list[Path]:
    """Fills a folder that nobody else writes to. Raises HiError, or what the hub's library does."""
    files = [folder / remote.name.rpartition("/")[2] for remote in remotes]
    # The parts of a split model must all come from one version of it.
    version, mark = " ".join(remote.version for remote in remotes), folder / "version"
    if not mark.exists() or mark.read_text() != version:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        mark.write_text(version)
    need_disk(sum(remote.size for remote in remotes) - bytes_in(folder), folder)
    for remote, file in zip(remotes, files, strict=True):
        if not file.exists():
            _download_one(remote, file, progress)
    return files


def peek(remote: Remote, size: int) -> bytes:
    """The file's start, or nothing. What went wrong is for the download to tell."""
    with suppress(httpx2.TransportError), _get(remote, 0, size) as response:
        if response.is_success:
            return next(response.iter_bytes(size), b"")
    return b""


def need_disk(size: int, folder: Path) -> None:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise HiError(
            f"the download needs {in_bytes(size)} of disk in {folder}, but only {in_bytes(free)}"
            " is free"
        )


def _download_one(remote: Remote, file: Path, progress: Progress) -> None:
    partial = file.with_name(f"{file.name}.partial")
    with partial.open("ab") as out, progress.task(f"downloading {remote.name}", "bytes") as meter:
        meter(out.tell(), remote.size)
        _receive(remote, out, meter)
        os.fsync(out.fileno())
    if partial.stat().st_size != remote.size or not _has_checksum(remote, partial, progress):
        partial.unlink()
        raise HiError(f"{remote.name} arrived damaged and was deleted; pull it again")
    partial.replace(file)


def _receive(remote: Remote, out: BinaryIO, meter: Meter) -> None:
    pauses, furthest = iter(_PAUSE_SECONDS), out.tell()
    while out.tell() < remote.size:
        try:
            _append(remote, out, meter)
        except (httpx2.TransportError, HfHubHTTPError) as error:
            if isinstance(error, HfHubHTTPError) and error.response.status_code not in _PASSING:
                raise
            if out.tell() > furthest:
                pauses, furthest = iter(_PAUSE_SECONDS), out.tell()
            if (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def _get(remote: Remote, start: int, end: int) -> AbstractContextManager[httpx2.Response]:
    """The client drops the token when the hub redirects it to another host."""
    wanted = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    headers, timeout = build_hf_headers() | wanted, constants.HF_HUB_DOWNLOAD_TIMEOUT
    return huggingface_hub.get_session().stream("GET", remote.url, headers=headers, timeout=timeout)


def _append(remote: Remote, out: BinaryIO, meter: Meter) -> None:
    end = min(out.tell() + _BYTES_PER_REQUEST, remote.size)
    with _get(remote, out.tell(), end) as response:
        huggingface_hub.hf_raise_for_status(response)
        if response.status_code != httpx2.codes.PARTIAL_CONTENT:  # a mirror that knows no ranges
            out.truncate(out.seek(0))
            end = remote.size
        for chunk in response.iter_bytes():
            out.write(chunk)
            out.flush()
            if out.tell() > remote.size:
                return
            meter(out.tell(), remote.size)
    if out.tell() < end:
        raise httpx2.ReadError("the answer ended early")


def _has_checksum(remote: Remote, partial: Path, progress: Progress) -> bool:
    if not remote.sha256:
        return True
    digest = hashlib.sha256()
    with partial.open("rb") as file, progress.task(f"checking {remote.name}", "bytes") as meter:
        while chunk := file.read(1 << 22):
            digest.update(chunk)
            meter(file.tell(), remote.size)
    return digest.hexdigest() == remote.sha256
