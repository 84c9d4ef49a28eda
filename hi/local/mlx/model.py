"""An MLX model's folder as the server sees it. Whatever can be refused is, before MLX starts."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hi import _hi
from hi.errors import HiError, UsageError
from hi.local.mlx.folder import Folder
from hi.local.mlx.guard import Guard, OversizeError
from hi.local.mlx.plan import Footprint, plan
from hi.local.mlx.scheduler import Limits, Scheduler
from hi.local.mlx.vocabulary import FolderTokenizer
from hi.wording import in_bytes

if TYPE_CHECKING:
    from hi.local.mlx.network import MlxNetwork

_INSTALL = "install hi with its mlx extra, as in: pip install '.[mlx]'"
_BATCH_TOKENS = 512
_MAX_SEQUENCES = 16
_TAKEN = ("kv_tokens", "batch_tokens", "max_sequences", "threads")  # but MLX chooses its threads
_FLAGS = {"page_tokens": "kv_page_size"}


def require_mlx() -> None:
    if not (find_spec("mlx") and find_spec("mlx_lm")):
        raise HiError(f"MLX is not installed; {_INSTALL}")


class MlxModel:
    is_recurrent = False  # its engine checks no drafts for a model that is

    def __init__(self, path: Path) -> None:
        """Raises HiError."""
        try:
            self.folder = Folder(path)
            self.tokenizer = FolderTokenizer(self.folder)
            self.chat_template = self.folder.chat_template
        except HiError as error:
            raise HiError(f"cannot load {path}: {error}") from error
        self.n_parameters = self.folder.n_parameters

    def check(
        self, *, backend: str = "auto", context: int = 0, memory: int = 0, **others: Any
    ) -> Guard:
        """Raises HiError if the model cannot start here with these options of hi's own engine."""
        folder, trained = self.folder, self.folder.trained_context
        if backend not in ("auto", "mlx"):
            raise UsageError(f"{folder.path} is an MLX model; --backend {backend} runs GGUF files")
        for name in (name for name, value in others.items() if value and name not in _TAKEN):
            raise UsageError(f"--{_FLAGS.get(name, name).replace('_', '-')} does not apply to MLX")
        if trained and context > trained:
            raise HiError(f"the context is {context}; it must lie between 1 and {trained}")
        if 0 < memory < folder.weight_bytes:
            weights = in_bytes(folder.weight_bytes)
            raise OversizeError(
                f"{folder.path} has {weights} of weights, more than --memory allows"
            )
        guard = Guard.of(os.environ, _hi.machine_memory().total)
        guard.check(folder.path, folder.weight_bytes)
        require_mlx()
        return guard

    def start(
        self,
        *,
        context: int = 0,
        kv_tokens: int = 0,
        batch_tokens: int = 0,
        max_sequences: int = 0,
        memory: int = 0,
        **others: Any,
    ) -> Scheduler:
        """Takes the options of hi's own engine. Raises HiError."""
        folder, trained = self.folder, self.folder.trained_context
        guard = self.check(context=context, memory=memory, **others)
        network = self._load()

        max_sequences = max_sequences or _MAX_SEQUENCES
        footprint = Footprint(folder.weight_bytes, network.token_bytes, network.state_bytes)
        budget = replace(guard, limit=memory or guard.limit)
        sizes = plan(
            footprint, budget, trained, context, kv_tokens, max_sequences, network.gpu_bytes
        )
        limits = Limits(len(self.tokenizer), *sizes, batch_tokens or _BATCH_TOKENS, max_sequences)
        return Scheduler(network, limits, self.tokenizer.output_bytes)

    def _load(self) -> "MlxNetwork":
        os.environ.setdefault("AGX_RELAX_CDM_CTXSTORE_TIMEOUT", "1")  # metal/gpu.c says why
        try:
            from hi.local.mlx.network import MlxNetwork
        except (ImportError, OSError, ValueError) as error:  # the last: its limit on open files
            raise HiError(f"MLX cannot start: {error}; {_INSTALL}") from error
        try:
            network = MlxNetwork(self.folder)
            if network.n_vocab < (size := len(self.tokenizer)):
                raise HiError(
                    f"the tokenizer has {size} tokens, but the model only {network.n_vocab}"
                )
        except HiError as error:
            raise HiError(f"cannot load {self.folder.path}: {error}") from error
        return network
