"""Checks JSON against the types of a vendor's SDK, with unknown fields forbidden.

Pydantic is the obvious tool, but it leaves an `Iterable` unchecked until someone reads it, coerces
values, and takes seconds to build a validator for the larger request types.
"""

import base64
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

SCALARS = {str: [str], int: [int], float: [int, float], bool: [bool], datetime: [str]}


@cache
def fields_of(record):
    """The type of each key, and the keys that must be there."""
    if is_typeddict(record):
        hints = get_type_hints(record, include_extras=True)
        return hints, {key for key, hint in hints.items() if get_origin(hint) is Required}
    record.model_rebuild()
    fields = {each.alias or name: each for name, each in record.model_fields.items()}
    hints = {key: each.annotation for key, each in fields.items()}
    return hints, {key for key, each in fields.items() if each.is_required()}


def is_base64(value):
    try:
        base64.b64decode(value, altchars="-_", validate=True)
    except (TypeError, ValueError):
        return False
    return True


def misfits(value, hint, at="body"):
    """A line for each place where `value` is not a `hint`."""
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Annotated, Required, NotRequired):
        return misfits(value, inner[0], at)
    if kind in (Union, UnionType):
        tried = []
        for each in inner:
            if not (found := misfits(value, each, at)):
                return []
            tried.append(found)
        # The member that was followed deepest is most likely the one that was meant.
        return min(tried, key=lambda found: (-min(each.count(".") for each in found), len(found)))
    if kind in (Any, object):
        return []
    if kind is Literal:
        fits = any(value == each and type(value) is type(each) for each in inner)
    elif kind in SCALARS or kind in (None, NoneType):
        fits = type(value) in SCALARS.get(kind, [NoneType])
    elif kind is bytes:
        fits = is_base64(value)
    elif issubclass(kind, Enum):
        fits = str(value).upper() in kind.__members__
    elif is_typeddict(kind) or issubclass(kind, BaseModel):
        if fits := isinstance(value, dict):
            return _record_misfits(value, kind, at)
    elif issubclass(kind, Mapping):
        if fits := isinstance(value, dict):
            return _each_misfit(value.items(), inner[1] if inner else Any, at)
    elif fits := isinstance(value, list) and _is_list(kind):
        return _each_misfit(enumerate(value), inner[0] if inner else Any, at)
    return [] if fits else [f"{at}: the value is not valid here"]


def _is_list(kind):
    return issubclass(kind, Iterable) or kind.__name__ == "SequenceNotStr"


def _each_misfit(items, hint, at):
    return [line for key, each in items for line in misfits(each, hint, f"{at}.{key}")]


def _record_misfits(value, record, at):
    hints, required = fields_of(record)
    found = [f"{at}.{key}: Field required" for key in sorted(required - value.keys())]
    for key, each in value.items():
        if key in hints:
            found += misfits(each, hints[key], f"{at}.{key}")
        else:
            found.append(f"{at}.{key}: Extra inputs are not permitted")
    return found


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}
