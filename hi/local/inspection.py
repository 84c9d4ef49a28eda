"""What a GGUF file or an MLX folder holds, and whether hi can run it here. No weights are read."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hi import _hi
from hi.errors import HiError
from hi.local import projectors
from hi.local.mlx.model import MlxModel
from hi.local.request import Message, Request
from hi.local.sandbox import Sandbox
from hi.local.template import ChatTemplate
from hi.local.tokenizer import QUOTE, Tokenizer

_LONGEST_ARRAY = 256  # settings for each layer are shown; a vocabulary is only counted
_TEMPLATE = "tokenizer.chat_template"
_NO_VERDICT: Mapping[str, Any] = {
    "runs": False,
    "chats": False,
    "reason": None,
    "has_own_tools": False,
    "plan": None,
    "projector": None,
}


def inspect(path: Path, *, has_projector: bool = True, **options: Any) -> dict[str, Any]:
    """As JSON. `options` are the engine's. Raises HiError only if it cannot be read at all."""
    if path.is_dir():
        return _inspect_folder(path, options)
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
        **_verdict(path, metadata, has_projector, options),
        "metadata": shown,
        "tensors": [tensor._asdict() for tensor in tensors],
    }


def _inspect_folder(path: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    model = MlxModel(path)
    verdict = dict(_NO_VERDICT)
    try:
        model.check(**options)
        verdict["runs"] = True
        template = _template(model.chat_template, model.tokenizer)
        verdict |= {"chats": True, "has_own_tools": template.has_own_tools}
    except HiError as error:
        verdict["reason"] = str(error)
    return {
        "path": str(path),
        "name": None,
        "architecture": model.folder.architecture,
        "parameters": model.n_parameters,
        "bytes": model.folder.weight_bytes,
        "formats": {"MLX": model.folder.weight_bytes},
        "trained_context": model.folder.trained_context,
        **verdict,
        "metadata": {key: _as_json(value) for key, value in model.folder.config.items()},
        "tensors": [tensor._asdict() for tensor in model.folder.tensors],
    }


def tokenize(path: Path, text: str, *, as_chat: bool) -> list[int]:
    """The ids that the server would give the engine for a raw prompt, or for a user's message."""
    tokenizer: Tokenizer
    if path.is_dir():
        model = MlxModel(path)
        tokenizer, source = model.tokenizer, model.chat_template
    else:
        metadata = _hi.File(path).metadata()
        tokenizer, source = Tokenizer(metadata), metadata.get(_TEMPLATE)
    if as_chat:
        request = Request([Message("user", text)])
        return tokenizer.encode_prompt(_template(source, tokenizer).render(request))
    return tokenizer.encode_prompt(text.replace(QUOTE, 2 * QUOTE))


def _verdict(
    path: Path, metadata: Mapping[str, Any], has_projector: bool, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Makes the checks that serving would, as far as they pass."""
    verdict = dict(_NO_VERDICT)
    try:
        projector = projectors.beside(path) if has_projector else None
        verdict["projector"] = projector and str(projector)
        model, tokenizer = _hi.Model(path, mmproj=projector), Tokenizer(metadata)
        verdict |= {"runs": True, "plan": model.plan(**options)._asdict()}
        template = _template(metadata.get(_TEMPLATE), tokenizer)
        verdict |= {"chats": True, "has_own_tools": template.has_own_tools}
    except HiError as error:
        verdict["reason"] = str(error).removeprefix(f"cannot load {path}: ")
    return verdict


def _template(source: object, tokenizer: Tokenizer) -> ChatTemplate:
    if not (source and isinstance(source, str)):
        raise HiError("the model has no chat template; is it the instruct version?")
    return ChatTemplate(source, tokenizer, Sandbox())


def _as_json(value: object) -> object:
    if isinstance(value, list):
        return {"count": len(value)} if len(value) > _LONGEST_ARRAY else list(map(_as_json, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
