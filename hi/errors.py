"""Failures that the user can act on. Entry points print them as one line, with no traceback."""


class HiError(Exception):
    """The message names the cause and, where there is one, the thing to try next."""

    exit_status = 1
    was_shown = False
    """A chat has printed it, and it is left only to set the exit status."""


class UsageError(HiError):
    """The command line, the settings or the project's set-up is wrong."""

    exit_status = 2


def first_in(group: BaseExceptionGroup[HiError]) -> HiError:
    """Each nursery on the way up has wrapped the error in a group."""
    error = group.exceptions[0]
    return first_in(error) if isinstance(error, BaseExceptionGroup) else error
