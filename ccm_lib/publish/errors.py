"""The errors that ``ccm`` shows as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A request that cannot be met. The message names the cause."""


class ChapterError(RuntimeError):
    """A chapter stopped. ``cause`` is the name of the exception that its cell raised."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    known = list(known)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
