"""What a GGUF file holds, and whether hi can run it here. No weights are read."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hi import _hi
from hi.errors import HiError
from hi.local.tokenizer import Tokenizer

_LONGEST_ARRAY = 256  # settings for each layer are shown; a vocabulary is only counted


def inspect(path: Path) -> dict[str, Any]:
    """As JSON. Raises HiError only if the file cannot be read as GGUF at all."""
    file = _hi.File(path)
    metadata, tensors = file.metadata(), file.tensors()
    formats = Counter[str]()
    for tensor in tensors:
        formats[tensor.format] += tensor.nbytes
    try:
        plan, reason = _plan(path, metadata)._asdict(), None
    except HiError as error:
        plan, reason = None, str(error).removeprefix(f"cannot load {path}: ")
    shown = {key: _as_json(value) for key, value in metadata.items()}
    architecture = shown.get("general.architecture")
    return {
        "path": str(path),
        "name": shown.get("general.name"),
        "architecture": architecture,
        "parameters": sum(math.prod(tensor.shape) for tensor in tensors),
        "bytes": formats.total(),
        "formats": dict(formats.most_common()),
        "trained_context": shown.get(f"{architecture}.context_length"),
        "runs": reason is None,
        "reason": reason,
        "plan": plan,
        "metadata": shown,
        "tensors": [tensor._asdict() for tensor in tensors],
    }


def tokenize(path: Path, text: str) -> list[int]:
    return Tokenizer(_hi.File(path).metadata()).encode_prompt(text)


def _plan(path: Path, metadata: Mapping[str, Any]) -> _hi.Plan:
    """Makes the checks that serving would."""
    model = _hi.Model(path)
    Tokenizer(metadata)
    if not isinstance(metadata.get("tokenizer.chat_template"), str):
        raise HiError("it has no chat template; use the model's instruct or chat version")
    return model.plan()


def _as_json(value: object) -> object:
    if isinstance(value, list):
        return {"count": len(value)} if len(value) > _LONGEST_ARRAY else list(map(_as_json, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
