import os
import re
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path

from hi.llm.messages import ToolSpec
from hi.tools.tool import Tool

KEY = "sk-a-real-key-123456"


def tree(root):
    """Every file outside `.git`, and every empty folder as None."""
    return {
        str(path.relative_to(root)): path.read_bytes() if path.is_file() else None
        for path in root.rglob("*")
        if ".git" not in path.parts and (path.is_file() or not any(path.iterdir()))
    }


def git(root, *arguments):
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *arguments], cwd=root, env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def commit_all(root):
    git(root, "init", "-q")
    git(root, "config", "user.name", "a")
    git(root, "config", "user.email", "a@a.test")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "start", "--allow-empty")


def full_text(result):
    return Path(re.search(r"\[full text: (.*)\]$", result.text)[1])


def foreign_tool(name, answer="done"):
    """One that says nothing of what it touches, as a server's does."""

    async def run(arguments):
        return answer

    return Tool(ToolSpec(name, "", {"type": "object", "properties": {"path": {}}}), run)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
