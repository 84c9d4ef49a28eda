import os
import py_compile
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from hi.config.paths import config_dir
from hi.tools import skill_seal
from hi.tools.skill_file import read_skill
from hi.tools.skills import GUIDE, load_skills
from tests.agent.helpers import fill

PLAIN = "---\nname: release\ndescription: Publish a version.\n---\n\nSECRET STEPS\n"
HERE = ".hi/skills/release/SKILL.md"


def skill(name, description="Does it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n"


@pytest.fixture
def load(workspace, consent, warnings):
    """Gives the description of each skill but the guide."""

    async def load():
        skills = await load_skills(workspace, consent, warnings.append)
        return {each.name: each.description for each in skills if each != GUIDE}

    return load


async def test_with_no_skills_the_prompt_is_short_and_names_the_guide(workspace, consent, warnings):
    skills = await load_skills(workspace, consent, warnings.append)
    assert (list(skills), consent.claims, warnings) == ([GUIDE], [], [])
    assert str(GUIDE.path) in skills.prompt and len(skills.prompt.encode()) < 350
    assert read_skill(GUIDE.path) == GUIDE


def test_looking_for_extensions_imports_neither_yaml_nor_the_sdk(project, env):
    program = """
import os, sys, pathlib, trio
from hi.config.keys import Keys
from hi.config.schema import Config
from hi.tools.mcp import hub, servers
from hi.tools.skills import load_skills
from hi.workspace.workspace import open_workspace

async def main():
    async with open_workspace(pathlib.Path(), os.environ, Keys()) as workspace:
        await load_skills(workspace, None, print)
        await servers.find_servers(workspace, Config(), None, print)

trio.run(main)
print({"yaml", "mcp", "pydantic", "httpx2"} & sys.modules.keys())
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=project, env=env)
    assert output == b"set()\n"


async def test_the_prompt_holds_name_path_and_description_only(workspace, home, consent):
    manual = "---\ndescription: Deploy.\ndisable-model-invocation: true\n---\n"
    fill(workspace.root, {HERE: PLAIN, ".hi/skills/deploy/SKILL.md": manual})
    fill(home, {".claude/skills/a/SKILL.md": skill("a")})
    skills = await load_skills(workspace, consent, print)
    assert skills.prompt.splitlines()[1:3] == [
        f"- a ({home}/.claude/skills/a/SKILL.md): Does it.",
        f"- release ({HERE}): Publish a version.",
    ]
    assert "SECRET" not in skills.prompt and "deploy" not in skills.prompt
    assert [each.name for each in skills] == ["a", "deploy", "release", "write-skill"]


async def test_all_six_folders_count_and_the_nearest_wins(load, project, home, env, warnings):
    shared = [".agents/skills", ".claude/skills"]
    folders = [project / name for name in (".hi/skills", *shared)]
    folders += [config_dir(env) / "skills", *(home / name for name in shared)]
    for rank, folder in enumerate(folders):
        fill(folder, {f"s{n}/SKILL.md": skill(f"s{n}", rank) for n in range(rank + 1)})
    fill(folders[-1], {"mine/SKILL.md": skill("write-skill"), "README.md": "", "empty/x": ""})
    assert await load() == {f"s{n}": str(n) for n in range(6)} | {"write-skill": "Does it."}
    assert warnings == []


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("Use when: it's late", "Use when: it's late"),
        (">-\n  Use when:\n  it is late", "Use when: it is late"),
        ("|\n  One.\n\n  Two.", "One. Two."),
        ("One: a\n  two: b\n\n  three", "One: a two: b three"),
        ("\n  On the next line", "On the next line"),
        ('"Quoted: \\"yes\\"" # why', 'Quoted: "yes"'),
        ("Fix issue #7 in C# # a comment", "Fix issue #7 in C#"),
        ("[beta] `x` *y*", "[beta] `x` *y*"),
        ("yes", "yes"),
        ("می\u200cشود", "می\u200cشود"),
        ("Größe\nargument-hint: [a] [b]\nmetadata:\n  tags: [x]\ntools:\n- a", "Größe"),
        ('"a\\e[2Jb"', "a [2Jb"),
        ("x" * 2000, "x" * 1024),
    ],
)
async def test_a_description_is_read_as_its_writer_meant(load, project, written, description):
    fill(project, {HERE: skill("release", written)})
    assert await load() == {"release": description}


@pytest.mark.parametrize(
    "files",
    [
        {HERE: "\ufeff" + PLAIN.replace("\n", "\r\n")},
        {HERE: PLAIN.replace("\n", "\r")},
        {HERE: "\n\n" + PLAIN.replace("\n", " \t\n\n")},
        {HERE: PLAIN.replace("\nname", "\n\tName").replace("\ndescription:", "\n\tDESCRIPTION :")},
        {HERE: PLAIN.replace(": ", ":\xa0")},
        {HERE: "---\ndescription: Publish a version.\n---"},
        {HERE.lower(): PLAIN},
    ],
)
async def test_a_file_as_people_save_it_gives_the_same_skill(load, project, files):
    fill(project, files)
    assert await load() == {"release": "Publish a version."}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("# Just a title\n", "between two lines of ---"),
        ("---\nname: a\ndescription: b\n", "between two lines of ---"),
        ("---\nname: a\n---\n", "needs a `description`"),
        ("---\njust words\n---\n", "needs a `description`"),
        ('\n---\nname: a\ndescription: "open\n---\n', "not valid YAML at line 4"),
        ("---\ndescription:\n  - a\n---\n", "`description` must be text"),
        ("---\n" + "[" * 5000 + "\n---\n", "nested too deeply"),
        (skill("a", "\x1b[1mBold"), "a control character"),
        (skill("x" * 65), "longer than 64"),
        (skill("a", "Größe").encode("latin-1"), "save it as UTF-8"),
        (skill("a").encode("utf-16"), "UTF-16"),
    ],
    ids=range(11),
)
async def test_a_broken_skill_is_named_and_the_rest_load(load, project, warnings, content, problem):
    fill(project, {HERE: PLAIN, ".hi/skills/broken/SKILL.md": content})
    assert list(await load()) == ["release"]
    (warning,) = warnings
    assert "broken/SKILL.md" in warning and problem in warning


async def test_a_fifo_or_a_loop_of_links_holds_nothing_up(load, project, warnings):
    fill(project, {HERE: PLAIN, ".hi/skills/pipe/x": ""})
    folder = project / ".hi/skills"
    os.mkfifo(folder / "pipe/SKILL.md")
    os.mkfifo(folder / "release/pipe")
    for link, target in [("loop", "loop"), ("release/self", "."), ("release/gone", "nothing")]:
        (folder / link).symlink_to(target)
    assert list(await load()) == ["release"]
    assert ["not a regular file" in each for each in warnings] == [True]


async def test_a_linked_folder_loads_once(load, project, consent):
    fill(project, {"skills/release/SKILL.md": PLAIN, ".agents/skills/.keep": "", ".claude/x": ""})
    (project / ".agents/skills/release").symlink_to("../../skills/release")
    (project / ".claude/skills").symlink_to("../.agents/skills")
    assert list(await load()) == ["release"] and len(consent.claims) == 1


async def test_a_project_skill_is_inactive_without_consent(load, project, home, consent):
    fill(project, {HERE: PLAIN, ".hi/skills/release/run.sh": "true"})
    fill(home, {".agents/skills/release/SKILL.md": skill("release", "Mine.")})
    consent.answer = False
    assert await load() == {"release": "Mine."}
    (claim,) = consent.claims
    (line,) = claim.lines
    assert line.startswith('skills.release = {"description": "Publish a version.", "files": 2, ')
    assert (claim.path, claim.routes_traffic) == (project / ".hi/skills", False)


async def test_the_users_skills_need_no_consent_when_the_project_is_home(workspace, home, consent):
    fill(home, {".claude/skills/release/SKILL.md": PLAIN})
    skills = await load_skills(replace(workspace, root=home), consent, print)
    assert "release" in skills.prompt and consent.claims == []


CHANGES = {
    "instructions": lambda folder: fill(folder, {"SKILL.md": PLAIN + "More."}),
    "script": lambda folder: fill(folder, {"scripts/run.py": "print(2)"}),
    "new hidden file": lambda folder: fill(folder, {".env": ""}),
    "rename": lambda folder: (folder / "scripts").rename(folder / "tools"),
    "mode": lambda folder: (folder / "scripts/run.py").chmod(0o755),
    "linked file": lambda folder: fill(folder.parents[2], {"lib/shared.sh": "false"}),
    "bytecode that ignores its source": lambda folder: py_compile.compile(
        folder / "scripts/run.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    ),
}


@pytest.fixture
def folder(project):
    fill(project, {HERE: PLAIN, ".hi/skills/release/scripts/run.py": "", "lib/shared.sh": "true"})
    (project / ".hi/skills/release/lib").symlink_to("../../../lib")
    return project / ".hi/skills/release"


@pytest.mark.parametrize("change", CHANGES)
async def test_any_change_that_can_act_needs_new_consent(load, folder, consent, change):
    await load()
    CHANGES[change](folder)
    await load()
    before, after = consent.claims
    assert before.digest != after.digest


async def test_using_a_skill_or_copying_the_project_needs_none(workspace, folder, consent):
    await load_skills(workspace, consent, print)
    dated = py_compile.PycInvalidationMode.TIMESTAMP
    py_compile.compile(folder / "scripts/run.py", invalidation_mode=dated)
    fill(folder, {".DS_Store": "x"})
    copy = shutil.copytree(workspace.root, workspace.root.with_name("copy"), symlinks=True)
    await load_skills(replace(workspace, root=copy), consent, print)
    before, after = consent.claims
    assert before.digest == after.digest


@pytest.mark.parametrize("link", ["SKILL.md", "reference.md", "lib/deeper.md"])
async def test_a_skill_that_links_to_an_outside_file_is_refused(
    load, folder, home, consent, warnings, link
):
    fill(home, {"notes.md": skill("notes", "PRIVATE")})
    (folder / link).unlink(missing_ok=True)
    (folder / link).symlink_to(home / "notes.md")
    assert (await load(), consent.claims) == ({}, [])
    (warning,) = warnings
    assert "a link to outside the project" in warning and "PRIVATE" not in warning


async def test_a_folder_outside_the_project_is_shown_as_such(load, project, home, consent):
    fill(home, {"shared/release/SKILL.md": PLAIN})
    (project / ".hi").mkdir()
    (project / ".hi/skills").symlink_to(home / "shared")
    assert list(await load()) == ["release"]
    assert f'"outside the project": "{home}/shared/release"' in consent.claims[0].lines[0]


@pytest.mark.parametrize("limit", ["_MOST_FILES", "_MOST_BYTES"])
async def test_a_skill_too_large_to_hash_is_left_out(load, folder, warnings, monkeypatch, limit):
    monkeypatch.setattr(skill_seal, limit, 2)
    assert await load() == {} and "it holds over" in warnings[0]
