"""Text to token ids, with the tokenizer that a GGUF file's metadata describes.

Only a chat template may write control tokens. Their spelling in anyone else's text stays text:
`Tokenizer.encode` reads a control token as one unless `QUOTE` stands before it.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import tokenizers
from tokenizers import Regex, models, normalizers
from tokenizers import pre_tokenizers as split

from hi.errors import HiError

# A noncharacter: Unicode sets these aside for a program's own use.
QUOTE = "\ufdd0"


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5


@dataclass(frozen=True)
class PreTokenizer:
    """How a family of byte-level BPE tokenizers cuts text into words."""

    steps: Callable[[], list[Any]]
    whole_words: bool = False  # a word in the vocabulary is one token, whatever the merges say
    adds_bos: bool = False  # when the file does not say


def _gpt2_steps() -> list[Any]:
    return [split.ByteLevel(add_prefix_space=False)]


def _digit_steps() -> list[Any]:
    return [split.Digits(individual_digits=True), *_gpt2_steps()]


def _llama3_steps() -> list[Any]:
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return [
        split.Split(Regex(words), "isolated"),
        split.ByteLevel(add_prefix_space=False, use_regex=False),
    ]


# By the value of tokenizer.ggml.pre.
PRE_TOKENIZERS = {
    "gpt-2": PreTokenizer(_gpt2_steps),
    "smollm": PreTokenizer(_digit_steps),
    "starcoder": PreTokenizer(_digit_steps),
    "llama-bpe": PreTokenizer(_llama3_steps, whole_words=True, adds_bos=True),
}


class Tokenizer:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        """Raises HiError for a tokenizer that is unknown or damaged."""
        fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        try:
            self._load(fields)
        except HiError:
            raise
        except Exception as error:  # the tokenizers library raises plain Exceptions
            raise HiError(f"the tokenizer in the file is damaged: {error!r}") from error

    def _load(self, fields: Mapping[str, Any]) -> None:
        names: list[str] = fields["tokens"]
        ids = {name: token for token, name in enumerate(names)}
        if fields["model"] == "llama":
            self._plain, adds_bos = _sentencepiece(fields, ids), True
        else:
            pre = _pre_tokenizer(fields)
            self._plain, adds_bos = _byte_level(fields, ids, pre), pre.adds_bos

        types = dict(zip(names, fields.get("token_type", ()), strict=False))
        self.controls = {
            name: ids[name]
            for name, kind in types.items()
            if name and kind in (TokenType.CONTROL, TokenType.UNKNOWN)
        }
        added = {n: ids[n] for n, kind in types.items() if n and kind == TokenType.USER_DEFINED}
        self._whole = self.controls | added
        self._control_pattern = _any_of([QUOTE, *self.controls])
        self._whole_pattern = re.compile(f"{QUOTE}{QUOTE}|{QUOTE}?{_any_of(self._whole).pattern}")

        bos, eos = fields.get("bos_token_id"), fields.get("eos_token_id")
        self.bos_text: str = "" if bos is None else names[bos]
        self.eos_text: str = "" if eos is None else names[eos]
        self._bos: int | None = bos if fields.get("add_bos_token", adds_bos) else None
        self.longest_token = max(map(len, names))

    def quote(self, text: str) -> str:
        """Marks `text` so that `encode` finds no control token in it."""
        return self._control_pattern.sub(QUOTE + r"\g<0>", text)

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        plain: list[str] = []
        done = 0
        for match in self._whole_pattern.finditer(text):
            plain.append(text[done : match.start()])
            done = match.end()
            if match[0].startswith(QUOTE):
                plain.append(match[0][1:])
            else:
                tokens += [*self._encode_plain("".join(plain)), self._whole[match[0]]]
                plain.clear()
        return tokens + self._encode_plain("".join(plain) + text[done:])

    def encode_prompt(self, text: str) -> list[int]:
        """Also starts with BOS, if the model wants one and the text has not brought it."""
        tokens = self.encode(text)
        return tokens if self._bos is None or tokens[:1] == [self._bos] else [self._bos, *tokens]

    def _encode_plain(self, text: str) -> list[int]:
        valid = text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair
        return list(self._plain.encode_batch_fast([valid])[0].ids)  # this form releases the GIL


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _pre_tokenizer(fields: Mapping[str, Any]) -> PreTokenizer:
    if fields["model"] != "gpt2":
        raise HiError(f"the tokenizer {fields['model']!r} is not supported")
    name = fields.get("pre")
    if name not in PRE_TOKENIZERS:
        known = ", ".join(PRE_TOKENIZERS)
        raise HiError(f"the pre-tokenizer {name!r} is not supported (these are: {known})")
    return PRE_TOKENIZERS[name]


def _byte_level(
    fields: Mapping[str, Any], ids: dict[str, int], pre: PreTokenizer
) -> tokenizers.Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in fields["merges"]]
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, merges, ignore_merges=pre.whole_words))
    tokenizer.pre_tokenizer = split.Sequence(pre.steps())
    return tokenizer


def _sentencepiece(fields: Mapping[str, Any], ids: dict[str, int]) -> tokenizers.Tokenizer:
    """SentencePiece always joins the pair whose union scores highest, which is a list of merges."""
    scores: Sequence[float] = fields["scores"]
    pieces = [
        name for name, token in ids.items() if fields["token_type"][token] == TokenType.NORMAL
    ]
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(pieces, key=lambda piece: -scores[ids[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    prefix = [normalizers.Prepend("▁")] if fields.get("add_space_prefix", True) else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    return tokenizer
