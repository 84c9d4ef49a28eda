"""The `local` provider: fetches a model, and keeps its shared engine running."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from hi.errors import HiError
from hi.llm.engine import HI_LOCAL, Engine, last_words
from hi.llm.errors import ErrorKind, ProviderError, Unreachable
from hi.llm.messages import Reply, Request
from hi.llm.provider import ModelInfo, Provider, StreamSink, Wrapper


class PullFailed(HiError):
    def __init__(self, message: str, exit_status: int, *, was_shown: bool) -> None:
        super().__init__(message)
        self.exit_status = exit_status
        self.was_shown = was_shown
        """`hi-local` has written the reason to stderr itself."""


async def pull(
    model: str, env: Mapping[str, str], *, progress: bool, command: Sequence[str] = HI_LOCAL
) -> Path:
    """The GGUF file for `model`, downloaded if need be. Cancelling ends the download.

    With `progress`, `hi-local` writes straight to this process's stderr.
    """
    done = await trio.run_process(
        [*command, "pull", *([] if progress else ["-q"]), "--", model],
        stdin=subprocess.DEVNULL,
        capture_stdout=True,
        capture_stderr=not progress,
        check=False,
        env=env,
        # Out of the terminal's reach, so that Ctrl-C stops it once, through cancellation.
        start_new_session=True,
    )
    if done.returncode != 0:
        was_shown = progress and done.returncode > 0
        cause = last_words(done.stderr or b"", done.returncode)
        message = f"could not fetch {model}" if was_shown else cause
        raise PullFailed(message, 2 if done.returncode == 2 else 1, was_shown=was_shown)
    return Path(os.fsdecode(done.stdout.removesuffix(b"\n")))


class OnEngine(Wrapper):
    """Wraps the provider that speaks to `engine`, and starts the engine whenever it is gone."""

    def __init__(self, inner: Provider, engine: Engine) -> None:
        super().__init__(inner)
        self._engine = engine

    async def complete(self, request: Request, emit: StreamSink) -> Reply:
        try:
            return await self.inner.complete(request, emit)
        except Unreachable:
            try:
                await self._engine.ensure_running()
            except HiError as error:
                raise ProviderError(ErrorKind.SERVER, str(error), is_final=True) from error
        return await self.inner.complete(request, emit)

    async def describe(self) -> ModelInfo:
        await self._engine.ensure_running()
        return await self.inner.describe()
