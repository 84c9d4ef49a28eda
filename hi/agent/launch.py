"""From a caller's options to a working agent. The command and the Python API both come this way."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from hi.agent.events import Emit
from hi.agent.style import StyleName
from hi.agent.turn import Agent
from hi.config.choice import Chooser
from hi.config.files import Consent, load_config
from hi.config.keys import Keys
from hi.config.model import Model
from hi.config.options import Options
from hi.config.schema import Config, ToolMode
from hi.config.trust import Claim, TrustStore
from hi.errors import UsageError
from hi.llm.connect import open_provider
from hi.llm.fallback import open_chain
from hi.llm.metering import may_know_cost
from hi.llm.provider import Notice
from hi.llm.retry import Retrying
from hi.tools.builtin import builtin_tools
from hi.workspace.checks import Check
from hi.workspace.pipelines import Stage, detect_pipeline
from hi.workspace.shell import TAG_VARIABLE
from hi.workspace.workspace import Workspace, open_workspace

_log = logging.getLogger(__name__)


class Launcher:
    """Call `load` first. Every key that comes to light is added to `keys`."""

    def __init__(
        self, root: Path, env: Mapping[str, str], options: Options, keys: Keys, emit: Emit
    ) -> None:
        self.root = root
        self.env = env
        self.options = options
        self.keys = keys
        self.config = Config()
        self._emit = emit
        keys.add(options.api_key)
        keys.collect({}, env)

    async def load(self, ask: Consent | None = None) -> None:
        """Read the config files. `ask` puts a project's untrusted settings to the user."""

        async def consent(claim: Claim) -> bool:
            is_given = self.options.approve or await (ask or self._refuse)(claim)
            # A command that a model runs must not give consent in the user's name for later runs.
            if is_given and TAG_VARIABLE not in self.env:
                TrustStore(self.root, self.env).grant(claim)
            return is_given

        only = Path(self.options.config) if self.options.config else None
        loaded = await load_config(
            self.root, self.env, only=only, keys=self.keys, consent=consent, warn=self.warn
        )
        self.config = self.options.over(loaded)

    def chooser(self) -> Chooser:
        return Chooser(self.config, self.env, self.options.as_profile(), self.options.profile)

    def connect(
        self, model: Model, *, progress: bool = False
    ) -> AbstractAsyncContextManager[Retrying]:
        _log.info("using %s of %s, in the %s protocol", model.name, model.provider, model.protocol)
        return open_provider(model, self.config, self.env, keys=self.keys, progress=progress)

    @asynccontextmanager
    async def open_agent(self, *, progress: bool = False) -> AsyncIterator[Agent]:
        """With `progress`, a model's download shows a bar on stderr."""
        models, style = self.chooser().chain(self.warn), self._style()
        if self.config.agent.max_cost is not None:
            for model in (each for each in models if not may_know_cost(each)):
                raise UsageError(
                    f"--max-cost needs the prices of {model.name}, since {model.host} reports no "
                    f'cost; add [prices."{model.name}"] with input and output to the config'
                )
        async with (
            open_workspace(self.root, self.env, self.keys) as workspace,
            open_chain(models, lambda model: self.connect(model, progress=progress)) as chain,
        ):
            # Before the first turn opens a model, which may have gigabytes to download.
            check = await self._prepare_check(workspace)
            tools = builtin_tools(workspace, self.config)
            yield Agent(chain, workspace, tools, check, self.config, self._emit, style)

    def warn(self, text: str) -> None:
        self._emit(Notice(text, is_warning=True))

    async def _refuse(self, claim: Claim) -> bool:
        what = f"{claim.path} is not trusted, and sets {claim.summary}"
        if claim.routes_traffic:
            raise UsageError(f"{what}; read it and add --approve, or name another with --config")
        self.warn(f"{what}; that is ignored until you add --approve")
        return False

    def _style(self) -> StyleName | None:
        if self.options.style not in ("auto", *StyleName):
            raise UsageError(f"--style must be one of auto, {', '.join(StyleName)}")
        if self.options.style == "lean" and self.config.agent.tool_mode is ToolMode.REQUIRED:
            raise UsageError("--style lean offers no tools, so they cannot be required")
        return None if self.options.style == "auto" else StyleName(self.options.style)

    async def _prepare_check(self, workspace: Workspace) -> Check | None:
        settings = self.config.verify
        if settings.command:
            check = Check(workspace, [Stage(settings.command)])
        elif settings.command is not None:
            raise UsageError("the check is an empty command, which would always pass")
        elif settings.auto:
            check = Check(workspace, detect_pipeline(workspace))
        else:
            return None
        await check.prepare()
        return check
