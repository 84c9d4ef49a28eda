"""All that lasts from one turn to the next."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from hi.agent.context.compactor import Compactor, Kind
from hi.agent.context.guides import Guides
from hi.agent.context.memory import remember
from hi.agent.events import Emit
from hi.agent.session.store import Session
from hi.agent.style import StyleName
from hi.agent.task import Task
from hi.config.schema import Config
from hi.errors import HiError
from hi.llm.fallback import Chain
from hi.llm.provider import Notice
from hi.tools.toolbox import Toolbox
from hi.workspace.checks import Check, CheckResult
from hi.workspace.workspace import Workspace

AcceptTests = Callable[[CheckResult], Awaitable[bool]]
"""Shows the user how the tests were changed, and returns whether they accept that."""


@dataclass(eq=False, repr=False)
class Company:
    """The user of a chat, who follows the work and can answer."""

    inbox: list[Task] = field(default_factory=list)
    """What they want the running turn to hear at its next step."""
    wants_plan: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Agent:
    config: Config
    workspace: Workspace
    models: Chain
    session: Session
    compactor: Compactor
    toolbox: Toolbox
    guides: Guides
    skills_prompt: str
    check: Check | None
    emit: Emit
    accept_tests: AcceptTests | None
    style: StyleName | None
    """None leaves it to what is known of the model."""
    company: Company | None = None

    @property
    def instructions(self) -> str:
        """The user's and the project's, for the system prompt."""
        guides = self.guides.standing(with_memory=self.config.agent.memory)
        return "\n\n".join(map(str, guides))

    async def compact(self, kind: Kind) -> None:
        """Raises HiError, with nothing lost, if it cannot be done."""
        await self.models.start_turn(self.emit)
        await self.compactor.compact(kind)

    async def remember(self) -> None:
        """Add what the session taught to the project's memory. A failure is only a warning."""
        if not (self.config.agent.memory and self.config.agent.tool_mode.may_write):
            self.emit(Notice("nothing is remembered: memory or writing is off", is_warning=True))
            return
        try:
            await self.models.start_turn(self.emit)
            await self.compactor.gauge.refresh()
            room = self.compactor.gauge.chars_for(0.5)
            conversation = self.session.conversation
            lessons = await remember(conversation, self.workspace, self.models, room, self.emit)
        except HiError as error:
            self.emit(Notice(f"nothing was remembered: {error}", is_warning=True))
            return
        for lesson in lessons:
            self.emit(Notice(f"remembered: {lesson}"))
