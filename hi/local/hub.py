"""A repo on the Hugging Face hub: what it holds, and downloads that appear whole or not at all."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from hi.errors import HiError
from hi.local.progress import Meter, Progress

# What a bare repo name means, best first, when the repo holds GGUF files.
PREFERRED_QUANTS = ("Q8_0", "Q6_K", "Q4_K_M", "Q4_0", "F16", "BF16", "F32")

_QUANT = re.compile(r"(?:^|[-._/])((?:[IT]?Q\d|B?F\d\d|MXFP4)\w*)\.gguf$", re.IGNORECASE)
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_TEMPLATE = "chat_template.jinja"


class Repo:
    def __init__(self, name: str, progress: Progress) -> None:
        # The library warns at length about each retry; the error that follows says it in a line.
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        self._name = name
        self._progress = progress
        with self._explained():
            info = huggingface_hub.model_info(name, timeout=30)
        self._revision = info.sha  # so that every file comes from the same commit
        self._files = [sibling.rfilename for sibling in info.siblings or ()]
        self._ggufs = {
            match[1].upper(): file
            for file in sorted(self._files, key=len, reverse=True)  # the plainest name wins
            if "mmproj" not in file.lower() and (match := _QUANT.search(file))
        }
        self._weights = [file for file in self._files if _WEIGHTS.fullmatch(file)]

    @property
    def has_gguf(self) -> bool:
        return bool(self._ggufs)

    def choose_gguf(self, quant: str | None) -> str:
        for wanted in [quant] if quant else PREFERRED_QUANTS:
            if wanted in self._ggufs:
                return self._ggufs[wanted]
        missing = f"single {quant} file" if quant else "file that hi-local would choose"
        raise HiError(f"{self._name} has no {missing}; it has {', '.join(sorted(self._ggufs))}")

    def download(self, file: str, into: Path | None = None) -> Path:
        """Into the hub's own cache, which other programs share, unless a folder is given."""
        with self._explained(), ExitStack() as stack:
            # Entered only if the library makes a bar, which it does not for a file that it has.
            task = self._progress.task(f"downloading {file}", "bytes")
            bar = _bar_class(cache(lambda: stack.enter_context(task)))
            return Path(
                huggingface_hub.hf_hub_download(
                    self._name, file, revision=self._revision, local_dir=into, tqdm_class=bar
                )
            )

    def download_checkpoint(self, check: Callable[[Path], None]) -> Path:
        """The folder with the safetensors. `check` sees it first, while only settings are there."""
        if not self._weights:
            raise HiError(f"{self._name} has neither single-file GGUF nor safetensors weights")
        for file in _SETTINGS:
            if file not in self._files:
                raise HiError(f"cannot convert {self._name}: it has no {file}")
        present = [_TEMPLATE] if _TEMPLATE in self._files else []
        folder, *_ = [self.download(file).parent for file in (*_SETTINGS, *present)]
        check(folder)
        for file in self._weights:
            self.download(file)
        return folder

    @contextmanager
    def _explained(self) -> Iterator[None]:
        name = self._name
        try:
            yield
        except errors.GatedRepoError as error:
            raise HiError(
                f"{name} is gated: accept its terms on the hub and set HF_TOKEN"
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise HiError(f"the hub has no repo {name}; if it is private, set HF_TOKEN") from error
        except errors.HfHubHTTPError as error:
            status = f"{error.response.status_code} {error.response.reason_phrase}"
            raise HiError(f"the hub refused {name} with {status}; check the name") from error
        except Exception as error:  # from the network, the disk, or the library's Rust downloader
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise HiError(f"cannot download {name} from {constants.ENDPOINT}: {cause}") from error


def _bar_class(begin: Callable[[], Meter]) -> type[tqdm]:
    """The library tells its progress only to bars. These draw nothing, and pass it on."""

    class Bar(tqdm):
        def __init__(self, *, total: int | None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, disable=True)  # type: ignore[no-untyped-call]
            self._meter = begin()
            self._written = self._received = initial
            self._told: int | None = None
            self._tell()

        def update(self, n: float | None = 1) -> None:
            self._written += int(n or 0)
            self._tell()

        # Xet writes in bursts, long after it receives. Without these two, it makes a second bar.
        def update_transfer(self, n: int) -> None:
            self._received += n
            self._tell()

        def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
            pass

        def _tell(self) -> None:
            total = int(self.total or 0)
            done = min(max(self._written, self._received), total)
            if total and done != self._told:
                self._told = done
                self._meter(done, total)

    return Bar
