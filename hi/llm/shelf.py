"""Asks `hi-local` which models this machine has, or could run."""

import json
from collections.abc import Mapping
from typing import Any

import trio

from hi.llm.engine import HI_LOCAL, last_words
from hi.llm.errors import ErrorKind, ProviderError
from hi.llm.provider import ModelInfo


async def stored_models(env: Mapping[str, str]) -> list[ModelInfo]:
    return [ModelInfo(each["name"]) for each in await _ask("list", env) if each["path"]]


async def suggested_model(env: Mapping[str, str]) -> tuple[str, int]:
    """Its name, and the bytes that are still to download."""
    model = await _ask("suggest", env)
    return model["name"], 0 if model["path"] else model["bytes"]


async def _ask(command: str, env: Mapping[str, str]) -> Any:
    done = await trio.run_process(
        [*HI_LOCAL, command, "--json"],
        capture_stdout=True,
        capture_stderr=True,
        check=False,
        env=env,
    )
    if done.returncode != 0:
        complaint = done.stderr.decode(errors="replace")
        raise ProviderError(ErrorKind.SERVER, last_words(complaint, done.returncode))
    return json.loads(done.stdout)
