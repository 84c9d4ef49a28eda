from dataclasses import fields, replace

import pytest

from hi.config.schema import AgentSettings, Config, PermissionSettings, ToolSettings
from hi.llm.messages import ToolCall
from hi.tools.builtin import builtin_tools
from hi.tools.toolbox import Toolbox


@pytest.fixture(name="env")
def with_a_home_of_its_own(env, tmp_path):
    """So that no test meets the developer's git settings or shell start-up files."""
    (tmp_path / "home").mkdir()
    return env | {"HOME": str(tmp_path / "home"), "GIT_CONFIG_NOSYSTEM": "1"}


@pytest.fixture
async def using(workspace):
    """Makes a `use` with settings from any section of the config, and more of hi's environment."""

    def make(*more_tools, confirm=None, variables=(), **settings):
        def section(kind):
            return kind(
                **{f.name: settings.pop(f.name) for f in fields(kind) if f.name in settings}
            )

        config = Config(
            agent=section(AgentSettings),
            permission=section(PermissionSettings),
            tools=section(ToolSettings),
        )
        assert not settings
        own = replace(workspace, env={**workspace.env, **dict(variables)})
        toolbox = Toolbox(
            own, [*builtin_tools(own, config, lambda event: None), *more_tools], config, confirm
        )

        def use(name, **arguments):
            return toolbox.run(ToolCall("id", name, arguments))

        use.toolbox = toolbox
        return use

    return make


@pytest.fixture
async def use(using):
    """Calls a tool as a model would."""
    return using()
