"""Writes a checkpoint's tokenizer and chat template as GGUF metadata."""

import json
from pathlib import Path
from typing import Any

import gguf

from hi.errors import HiError
from hi.local.pre_tokenizers import PRE_TOKENIZERS
from hi.local.tokenizer import TokenType

Json = dict[str, Any]


def pre_tokenizer_name(tokenizer: Json) -> str:
    """The name under which hi's tokenizer will do just what this tokenizer.json does."""
    pre = tokenizer["pre_tokenizer"] or {}
    theirs = [_essentials(step) for step in pre.get("pretokenizers", [pre])]
    model = tokenizer["model"]
    if model["type"] == "BPE" and not tokenizer["normalizer"]:
        for name, known in PRE_TOKENIZERS.items():
            ours = [_essentials(json.loads(step.__getstate__())) for step in known.steps()]
            whole_words = model.get("ignore_merges", False)
            if (ours, known.whole_words) == (theirs, whole_words) and not known.composes:
                return name
    raise HiError("cannot convert this model's kind of tokenizer; name a repo of its GGUF files")


def _essentials(step: Json) -> Json:
    return {key: value for key, value in step.items() if key != "trim_offsets"}


def add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Path, config: Json) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    names = [f"[PAD{token}]" for token in range(config["vocab_size"])]
    types = [TokenType.UNUSED] * len(names)
    for name, token in tokenizer["model"]["vocab"].items():
        names[token], types[token] = name, TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        names[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer_name(tokenizer))
    writer.add_token_list(names)
    writer.add_token_types([int(kind) for kind in types])
    special = gguf.SpecialVocab(checkpoint, load_merges=True, n_vocab=len(names))
    special.add_to_gguf(writer, quiet=True)
