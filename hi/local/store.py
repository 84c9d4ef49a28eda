"""The model store: from what a user types to a GGUF file on disk.

    models-v1/OWNER/NAME/QUANT.gguf     a converted model, or a link to a downloaded one
    models-v1/OWNER/NAME/default.gguf   a link to the one that a bare OWNER/NAME means

A name appears there only by a rename, once its file is complete. Finding a stored model needs no
network and imports nothing heavy, since hi does it at every start.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hi.errors import HiError, UsageError
from hi.local.progress import Progress

_REPO = re.compile(
    r"(?:(?:https://)?(?:huggingface|hf)\.co/)?(\w[\w.-]{0,95}/\w[\w.-]{0,95})/?(?::(\w{1,32}))?",
    re.ASCII,
)


def pull(reference: str, cache: Path, progress: Progress) -> Path:
    """The absolute path of `reference`, a file or REPO[:QUANT], downloaded if need be."""
    reference = reference.strip()
    # os.path answers where pathlib raises: for an unknown ~user, or a name that is too long.
    path = os.path.expanduser(reference)  # noqa: PTH111
    if os.path.isfile(path):  # noqa: PTH113
        return Path(path).resolve()
    match = _REPO.fullmatch(reference)
    if not match or reference.lower().endswith(".gguf"):
        if os.path.exists(path):  # noqa: PTH110
            raise HiError(f"{reference} is not a file; name a .gguf file or a Hugging Face repo")
        if reference.lower().endswith(".gguf"):
            raise HiError(f"there is no model file at {reference}")
        raise UsageError(
            f"{reference!r} is neither a file nor a Hugging Face repo, such as"
            " HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0"
        )
    repo, quant = match[1], match[2] and match[2].upper()
    folder = cache / "models-v1" / repo.lower()  # the hub ignores letter case too
    entry = folder / f"{quant or 'default'}.gguf"
    if not entry.exists():
        try:
            _fetch(repo, quant, entry, progress)
        except OSError as error:
            raise HiError(f"cannot store {repo} in {folder}: {error.strerror or error}") from error
    return entry.resolve()


def _fetch(repo: str, quant: str | None, entry: Path, progress: Progress) -> None:
    with progress.task(f"looking up {repo}"):
        from hi.local import convert, hub

        source = hub.Repo(repo, progress)
    folder = entry.parent
    with _locked(folder, progress):
        if entry.exists():
            return
        if source.has_gguf:
            file = source.download(source.choose_gguf(quant), into=folder / "files")
        else:
            quant = convert.choose_quant(quant)
            file = folder / f"{quant}.gguf"
            if not file.exists():
                checkpoint = source.download_checkpoint(convert.check_supported)
                converting = progress.task(f"converting {repo} to {quant}", "weights")
                with converting as meter, _appearing(file) as partial:
                    convert.convert(checkpoint, partial, quant, name=repo, meter=meter)
        if file != entry:
            with _appearing(entry) as partial:
                partial.symlink_to(file.relative_to(folder))


@contextmanager
def _locked(folder: Path, progress: Progress) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note("waiting for another hi-local that is fetching this model")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _appearing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` on success. The caller holds the lock."""
    partial = path.with_name("partial")
    partial.unlink(missing_ok=True)  # from a run that was killed
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
