"""What a project gives an agent to work with, whatever the model and the conversation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hi.agent.context.guides import Guides
from hi.tools.skills import Skills
from hi.tools.tool import Tool
from hi.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hi.tools.mcp.hub import Hub


@dataclass(eq=False, repr=False)
class Kit:
    workspace: Workspace
    builtin: list[Tool]
    hub: "Hub | None"
    skills: Skills
    guides: Guides
