"""Builds the stack of wrappers and adapter that serves a choice of model."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from hi.config.model import LocalModel, ModelChoice
from hi.llm.engine import HI_LOCAL, Engine
from hi.llm.http import Http
from hi.llm.local import OnEngine, pull
from hi.llm.openai import OpenAIChat
from hi.llm.provider import Provider
from hi.llm.retry import Retrying


@asynccontextmanager
async def open_provider(
    model: ModelChoice,
    env: Mapping[str, str],
    *,
    progress: bool = False,
    hi_local: Sequence[str] = HI_LOCAL,
) -> AsyncIterator[Provider]:
    """A local model is downloaded on entry, with a bar on stderr if `progress` is set."""
    if isinstance(model, LocalModel):
        gguf = await pull(model.name, env, progress=progress, command=hi_local)
        engine = Engine(gguf, env, hi_local)
        async with Http.to_socket(engine.socket, "the local engine") as http:
            yield Retrying(OnEngine(OpenAIChat(http, model.name, ask_model_list=True), engine))
    else:
        async with Http.to_url(model.base_url, model.api_key, env) as http:
            # The presets' lists are large, and say nothing that hi reads.
            yield Retrying(OpenAIChat(http, model.name, ask_model_list=not model.url_is_preset))
