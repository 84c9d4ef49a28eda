"""A tool's result as text, which is all that hi passes back to a model."""

import json
from contextlib import suppress
from typing import Any

from hi.llm.messages import Json


def result_text(result: Json) -> str:
    """`result` is a `CallToolResult` as it is on the wire."""
    texts = [_block_text(block) for block in result["content"]]
    structured = result.get("structuredContent")
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(filter(None, texts)) or "(no output)"


def _block_text(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri, "blob": data} as resource}:
            return _not_shown(f"resource {uri}", resource, data)
        case {"type": "resource_link", "name": name, "uri": uri}:
            return f"[link to {name}: {uri}] {block.get('description', '')}".strip()
    return _not_shown(block["type"], block, block["data"])


def _not_shown(what: str, block: Json, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{what}: {block.get('mimeType', 'binary')}, {size:,} bytes, not shown]"


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Most servers say everything twice, and SDKs wrap a plain value as `{"result": value}`."""
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    forms = [structured, *(structured.values() if is_wrapped else ())]
    parsed = [_parsed(text) for text in texts]
    return any(form in (*texts, *parsed, texts, parsed) for form in forms)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
