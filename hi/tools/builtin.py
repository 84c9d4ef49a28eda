"""The built-in tools. Their descriptions go into every request, so they are short."""

from collections.abc import Callable

from hi.config.schema import Config
from hi.tools.bash import Bash
from hi.tools.editing import Edited, editing_tools
from hi.tools.git import Git
from hi.tools.guards.permissions import Permissions
from hi.tools.reading import Reading
from hi.tools.results import result_chars
from hi.tools.tool import Tool
from hi.workspace.shell import Printed
from hi.workspace.workspace import Workspace


def builtin_tools(
    workspace: Workspace, config: Config, emit: Callable[[Edited | Printed], None]
) -> list[Tool]:
    """Raises UsageError if a setting is wrong."""
    permissions = Permissions(workspace, config.permission)
    chars = result_chars(workspace.env)
    return [
        *Reading(workspace, permissions, chars).tools(),
        *editing_tools(workspace, emit),
        *Bash(workspace, config.tools, chars, emit).tools(),
        *Git(workspace, permissions, config.tools).tools(),
    ]
