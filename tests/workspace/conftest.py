import pytest

from hi.workspace.checks import Check
from hi.workspace.pipelines import Stage, detect_pipeline
from tests.agent.helpers import fill
from tests.workspace.helpers import remove, turn


@pytest.fixture
async def check_after(workspace, project, events):
    """The result of a check after a turn that writes these files, or deletes those set to None."""

    async def run(edits, command=None, **options):
        check = Check(workspace, [Stage(command)] if command else detect_pipeline(workspace))
        await check.prepare()
        async with turn(workspace) as record:
            for name, text in edits.items():
                remove(project / name) if text is None else fill(project, {name: text})
            return await check.run(120, events.append, record, **options)

    return run
