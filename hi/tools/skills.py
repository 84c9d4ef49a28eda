"""Finds the skills, and lists them for the model, which reads one when a task calls for it.

A project's skills count only with consent, which is for their exact content.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from hi.config.files import Consent
from hi.config.paths import config_dir
from hi.config.trust import Claim
from hi.config.validation import KeyPath
from hi.errors import HiError
from hi.tools.skill_file import Skill, read_skill
from hi.tools.skill_seal import real, seal
from hi.workspace.workspace import Workspace

__all__ = ["GUIDE", "Skill", "Skills", "load_skills"]

Warn = Callable[[str], None]

# Stated here too, so that a run with no other skill reads no YAML.
GUIDE = Skill(
    "write-skill", "Create or change a skill.", Path(__file__).parent / "skill_guide" / "SKILL.md"
)

_SHARED_FOLDERS = (".agents/skills", ".claude/skills")
_PREAMBLE = "Skills: when one fits the task, `read` its file first. Paths in it start there."
_CLAIMED_CHARS = 80


@dataclass(frozen=True, eq=False, repr=False)
class Skills:
    _skills: tuple[Skill, ...] = ()
    prompt: str = ""

    def __iter__(self) -> Iterator[Skill]:
        return iter(self._skills)


async def load_skills(workspace: Workspace, consent: Consent, warn: Warn) -> Skills:
    """Of two with one name, the project's wins over the user's, and that over the guide."""
    root, home = workspace.root, Path(workspace.env.get("HOME") or Path.home())
    own_folders = [config_dir(workspace.env) / "skills", *(home / n for n in _SHARED_FOLDERS)]
    # The user's are found first, so that they need no trust where the project is the home folder.
    seen: set[Path] = set()
    own = [path for folder in own_folders for path in _new_files(folder, seen, warn)]
    found = []
    for folder in (root / name for name in (".hi/skills", *_SHARED_FOLDERS)):
        found += await _trusted(_new_files(folder, seen, warn), root, consent, warn)
    for path in own:
        with _leaving_out(path, warn):
            found.append(read_skill(path))

    by_name = {skill.name.lower(): skill for skill in reversed([*found, GUIDE])}
    skills = tuple(by_name[name] for name in sorted(by_name))
    return Skills(skills, _prompt(skills, root))


def _new_files(folder: Path, seen: set[Path], warn: Warn) -> list[Path]:
    """Each SKILL.md one level down, except those that a link has led to before."""
    files = []
    for skill in _children(folder, warn):
        named = [path for path in _children(skill, warn) if path.name.lower() == "skill.md"]
        if named and real(skill) not in seen:
            seen.add(real(skill))
            files.append(named[0])
    return files


def _children(folder: Path, warn: Warn) -> list[Path]:
    with _leaving_out(folder, warn):
        if folder.is_dir():
            return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return []


async def _trusted(files: list[Path], root: Path, consent: Consent, warn: Warn) -> list[Skill]:
    """All the sound skills of one folder, or none."""
    skills = []
    claimed: dict[KeyPath, object] = {}
    for path in files:
        with _leaving_out(path, warn):
            sealed = await trio.to_thread.run_sync(seal, path.parent, root)
            skill = read_skill(path)
            facts = {"description": skill.description[:_CLAIMED_CHARS], **sealed._asdict()}
            if not real(path.parent).is_relative_to(root):
                facts = {"outside the project": str(real(path.parent))} | facts
            claimed["skills", path.parent.name] = facts
            skills.append(skill)
    if skills and await consent(Claim(files[0].parents[1], claimed)):
        return skills
    return []


def _prompt(skills: Iterable[Skill], root: Path) -> str:
    def line(skill: Skill) -> str:
        path = skill.path.relative_to(root) if skill.path.is_relative_to(root) else skill.path
        return f"- {skill.name} ({path}): {skill.description}"

    return "\n".join([_PREAMBLE, *(line(skill) for skill in skills if skill.is_for_model)])


@contextmanager
def _leaving_out(path: Path, warn: Warn) -> Iterator[None]:
    try:
        yield
    except HiError as error:
        warn(f"the skill {path} is left out: {error}")
    except OSError as error:
        warn(f"the skill {path} is left out: cannot read {error.filename}: {error.strerror}")
