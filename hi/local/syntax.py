"""How each family writes tool calls and reasoning. The grammar and the reader both follow this.

White space in a syntax is what the family was trained on, but any short run or none will do,
except around the keys and values of `Fields`. A tag that is one token in the model's vocabulary
counts only as that token.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


class Slot(Enum):
    NAME = auto()
    ARGUMENTS = auto()


NAME, ARGUMENTS = Slot


@dataclass(frozen=True)
class Id:
    """A place where the model may give its call an id."""

    before: str
    after: str = ""


@dataclass(frozen=True)
class Fields:
    """Arguments as tagged fields. A string is written bare, and any other value as JSON."""

    before_key: str
    after_key: str
    before_value: str
    after_value: str


@dataclass(frozen=True)
class Syntax:
    """The calls of a reply are: an opener, `first`, `call`s between `separator`s, `closer`."""

    openers: tuple[str, ...]  # the usual one first; none: a tool's name and a line break open it
    call: tuple[str | Slot | Id, ...]
    separator: str
    first: str = ""
    closer: str = ""
    end: str = ""  # an end token for calls that the template does not show
    fields: Fields | None = None  # None: the arguments are a JSON object
    leads: bool = False  # the opener could be ordinary text, so it counts only at a reply's start

    @property
    def tags(self) -> str:
        """A text that holds all of its tags."""
        return "".join(self.openers) + self.write([("", {"": ""})] * 2, id=" ")

    def write(self, calls: list[tuple[str, Mapping[str, object]]], id: str = "") -> str:
        written = (
            "".join(self._write(part, name, arguments, id) for part in self.call)
            for name, arguments in calls
        )
        return "".join(self.openers[:1]) + self.first + self.separator.join(written) + self.closer

    def _write(
        self, part: str | Slot | Id, name: str, arguments: Mapping[str, object], id: str
    ) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, Id):
            return id and part.before + id + part.after
        if part is NAME:
            return name
        if not (tags := self.fields):
            return to_json(arguments)
        return "".join(
            f"{tags.before_key}{key}{tags.after_key}{tags.before_value}"
            f"{value if isinstance(value, str) else to_json(value)}{tags.after_value}"
            for key, value in arguments.items()
        )


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


TAGGED_JSON = Syntax(
    openers=("<tool_call>",),
    call=('\n{"name": "', NAME, '", "arguments": ', ARGUMENTS, "}\n</tool_call>"),
    separator="\n<tool_call>",
)
QWEN_XML = Syntax(
    openers=("<tool_call>",),
    call=("\n<function=", NAME, ">", ARGUMENTS, "\n</function>\n</tool_call>"),
    separator="\n<tool_call>",
    fields=Fields("\n<parameter=", ">\n", "", "\n</parameter>"),
)
GLM_XML = Syntax(
    openers=("<tool_call>",),
    call=(NAME, ARGUMENTS, "\n</tool_call>"),
    separator="\n<tool_call>",
    fields=Fields("\n<arg_key>", "</arg_key>", "\n<arg_value>", "</arg_value>"),
)
GLM_0414 = Syntax(openers=(), call=(NAME, "\n", ARGUMENTS), separator="<|assistant|>", leads=True)
LLAMA3 = Syntax(
    openers=tuple(
        tag + start
        for tag in ("", "<|python_tag|> ")
        for start in ('{ "name"', '{ "type": "function", "name"')
    ),
    call=(': "', NAME, '", "parameters": ', ARGUMENTS, " }"),
    separator=' ; { "name"',
    end="<|eom_id|>",
    leads=True,
)
MISTRAL_LIST = Syntax(
    openers=("[TOOL_CALLS]",),
    first=" [",
    call=('{"name": "', NAME, '", "arguments": ', ARGUMENTS, Id(', "id": "', '"'), "}"),
    separator=", ",
    closer="]",
)
MISTRAL_ARGS = Syntax(
    openers=("[TOOL_CALLS]",),
    call=(NAME, Id("[CALL_ID]"), "[ARGS]", ARGUMENTS),
    separator="[TOOL_CALLS]",
)


def _deepseek(name: str) -> str:
    return "<\uff5ctool\u2581" + name.replace(" ", "\u2581") + "\uff5c>"


_BEGIN, _SEP, _END = map(_deepseek, ("call begin", "sep", "call end"))
DEEPSEEK_V3 = Syntax(
    openers=(_deepseek("calls begin"),),
    call=(f"{_BEGIN}function{_SEP}", NAME, "\n```json\n", ARGUMENTS, f"\n```{_END}"),
    separator="\n",
    closer=_deepseek("calls end"),
)
DEEPSEEK_V31 = Syntax(
    openers=(_deepseek("calls begin"),),
    call=(_BEGIN, NAME, _SEP, ARGUMENTS, _END),
    separator="",
    closer=_deepseek("calls end"),
)

# A template has the first of these that writes a call as it does.
SYNTAXES = (
    TAGGED_JSON,
    QWEN_XML,
    GLM_XML,
    MISTRAL_LIST,
    MISTRAL_ARGS,
    DEEPSEEK_V3,
    DEEPSEEK_V31,
    LLAMA3,
)
GENERIC = TAGGED_JSON  # the form that most models have met in their training text


@dataclass(frozen=True)
class Thinking:
    opener: str
    closer: str

    @property
    def tags(self) -> str:
        return self.opener + self.closer


THINKING = (
    Thinking("<think>", "</think>"),
    Thinking("[THINK]", "[/THINK]"),
    Thinking("<|channel>thought", "<channel|>"),
)

# Tags of templates whose replies cannot be read yet, even without tools.
UNREADABLE = {"<|channel|>": "gpt-oss's Harmony format"}
