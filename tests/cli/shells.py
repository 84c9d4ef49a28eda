"""Real shells on a terminal, with the completion scripts loaded as the docs say."""

import fcntl
import os
import pty
import shlex
import struct
import subprocess
import termios
from contextlib import contextmanager

from tests.agent.helpers import Terminal, eventually

_COMMANDS = {
    "bash": ["bash", "--norc", "--noprofile", "-i"],
    "zsh": ["zsh", "-f", "-i"],
    "fish": ["fish", "--no-config", "--private", "-i"],
}
# Ctrl-T prints the line as it stands between « and », and clears it. The marks are made from their
# codes, so that the echo of this set-up does not hold them.
_SHOW = r"printf '\n\302\253%s\302\273\n'"
_KEYS = {
    "bash": f"""
        show() {{ {_SHOW} "$READLINE_LINE"; READLINE_LINE=; }}
        bind -x '"\\C-t": show'
    """,
    "zsh": f"""
        bindkey -e; unsetopt auto_remove_slash
        show() {{ {_SHOW} "$BUFFER"; BUFFER=; }}
        zle -N show; bindkey '^T' show
    """,
    "fish": f"""
        set fish_autosuggestion_enabled 0
        function show; {_SHOW} (commandline); commandline ''; end
        bind \\t complete; bind \\ct show; bind '' self-insert
    """,
}
_LOADING = {
    "bash": 'eval "$(hi --completion bash)"; eval "$(hi-local --completion bash)"',
    "zsh": """
        autoload -U compinit; compinit -u -D
        eval "$(hi --completion zsh)"; eval "$(hi-local --completion zsh)"
    """,
    "fish": "hi --completion fish | source; hi-local --completion fish | source",
}
SHELLS = list(_COMMANDS)


class Shell(Terminal):
    def tab(self, typed):
        """What the line becomes when Tab is pressed after `typed`."""
        os.write(self.descriptor, f"{typed}\t\x14".encode())
        self.wait_for("»")
        return self.shown.rpartition("«")[2].partition("»")[0]

    def words(self, typed):
        return shlex.split(self.tab(typed))


@contextmanager
def shell(name, folder, env, loading=None):
    set_up = folder.parent / "set-up"
    set_up.write_text(f"{loading or _LOADING[name]}\n{_KEYS[name]}\nprintf 'rea%s\\n' dy\n")
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 200, 200, 0, 0))
    with subprocess.Popen(
        _COMMANDS[name],
        cwd=folder,
        env=env | {"TERM": "xterm", "LANG": "C.UTF-8", "HISTFILE": os.devnull},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        os.close(theirs)
        try:
            terminal = Shell(ours, process)
            os.write(ours, f"source {set_up}\n".encode())
            terminal.wait_for("ready")
            # Until the line editor has the terminal again, the terminal itself would take the keys.
            assert eventually(lambda: not termios.tcgetattr(ours)[3] & termios.ICANON)
            yield terminal
        finally:
            process.kill()
            os.close(ours)
