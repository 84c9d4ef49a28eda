"""What a GGUF file holds, and whether hi can run it here. No weights are read."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hi import _hi
from hi.errors import HiError
from hi.local.request import Message, Request
from hi.local.sandbox import Sandbox
from hi.local.template import ChatTemplate
from hi.local.tokenizer import QUOTE, Tokenizer

_LONGEST_ARRAY = 256  # settings for each layer are shown; a vocabulary is only counted


def inspect(path: Path) -> dict[str, Any]:
    """As JSON. Raises HiError only if the file cannot be read as GGUF at all."""
    file = _hi.File(path)
    metadata, tensors = file.metadata(), file.tensors()
    formats = Counter[str]()
    for tensor in tensors:
        formats[tensor.format] += tensor.nbytes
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
        **_verdict(path, metadata),
        "metadata": shown,
        "tensors": [tensor._asdict() for tensor in tensors],
    }


def tokenize(path: Path, text: str, *, as_chat: bool) -> list[int]:
    """The ids that the server would give the engine for a raw prompt, or for a user's message."""
    metadata = _hi.File(path).metadata()
    tokenizer = Tokenizer(metadata)
    if as_chat:
        request = Request([Message("user", text)])
        return tokenizer.encode_prompt(_template(metadata, tokenizer).render(request))
    return tokenizer.encode_prompt(text.replace(QUOTE, 2 * QUOTE))


def _verdict(path: Path, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Makes the checks that serving would, as far as they pass."""
    verdict: dict[str, Any]
    verdict = {"runs": False, "chats": False, "reason": None, "has_own_tools": False, "plan": None}
    try:
        model, tokenizer = _hi.Model(path), Tokenizer(metadata)
        verdict |= {"runs": True, "plan": model.plan()._asdict()}
        verdict |= {"chats": True, "has_own_tools": _template(metadata, tokenizer).has_own_tools}
    except HiError as error:
        verdict["reason"] = str(error).removeprefix(f"cannot load {path}: ")
    return verdict


def _template(metadata: Mapping[str, Any], tokenizer: Tokenizer) -> ChatTemplate:
    source = metadata.get("tokenizer.chat_template")
    if not (source and isinstance(source, str)):
        raise HiError("the model has no chat template; is it the instruct version?")
    return ChatTemplate(source, tokenizer, Sandbox())


def _as_json(value: object) -> object:
    if isinstance(value, list):
        return {"count": len(value)} if len(value) > _LONGEST_ARRAY else list(map(_as_json, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
