"""Which files are the project's own, as git sees it, whether or not the folder is a repository."""

import shlex
import tempfile

from hi.errors import HiError
from hi.workspace.workspace import Workspace

# Left out even where no .gitignore says so.
_NOT_SOURCE = (".*/", "__pycache__/", "node_modules/", "site-packages/", "target/")
_SECONDS = 20
_KEEP_BYTES = 32 << 20


async def project_files(workspace: Workspace) -> list[str]:
    """Paths relative to the root, without the ignored ones."""
    excludes = " ".join(f"--exclude={shlex.quote(pattern)}" for pattern in _NOT_SOURCE)
    listing = f"ls-files -z --cached --others --exclude-standard {excludes} 2>/dev/null"
    if names := await _list(workspace, f"git {listing}"):
        return names
    if not workspace.shell.which("git"):
        raise HiError("git is not installed, and hi needs it to tell which files are ignored")
    # No repository, or one that ignores this whole folder. An empty one elsewhere lets git
    # apply the folder's own .gitignore files.
    with tempfile.TemporaryDirectory(prefix="hi-") as scratch:
        git = f"git --git-dir={shlex.quote(scratch)} --work-tree=."
        return await _list(workspace, f"{git} init -q --template= 2>/dev/null && {git} {listing}")


async def _list(workspace: Workspace, command: str) -> list[str]:
    listed = await workspace.shell.run(command, timeout=_SECONDS, keep=_KEEP_BYTES)
    return sorted(set(listed.output.split("\0")[:-1])) if listed.status == 0 else []
