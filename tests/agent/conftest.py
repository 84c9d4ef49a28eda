import pytest

from hi.agent.launch import Launcher
from hi.agent.task import Task
from hi.agent.turn import run_turn
from hi.config.keys import Keys
from hi.config.options import Options
from hi.errors import HiError, first_in


@pytest.fixture
def lean_turn(server, project, env, events):
    """Runs a turn in the lean style, in this process."""

    async def run(task, verify=None, piped="", **settings):
        options = Options(model="m", base_url=server.url, style="lean", verify=verify, **settings)
        launcher = Launcher(project, env, options, Keys(), events.append)
        await launcher.load()
        try:
            async with launcher.open_agent() as agent:
                return await run_turn(agent, Task(task, piped))
        except* HiError as group:
            failure = first_in(group)
        raise failure

    return run
