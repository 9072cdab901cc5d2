"""What can go wrong, by who has to act."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec

# A message states its cause first. What follows a colon, a quote or "but is" may be the caller's own text.
_DETAILS = re.compile(r""":|, but (is|has) |(?<!\w)['"\[{]""")
_KINDS = {
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    500: "InternalServerError",
    503: "ServiceUnavailableError",
}


class FerruleError(Exception):
    """The base of every error that Ferrule raises on purpose."""

    status = 500
    param: str | None = None

    @property
    def kind(self) -> str:
        return _KINDS.get(self.status, "BadRequestError")

    @property
    def summary(self) -> str:
        """The cause without the caller's content, for logs and traces."""
        return _DETAILS.split(str(self.args[-1]), maxsplit=1)[0].strip()


class StartupError(FerruleError):
    """The model cannot be served. The message is one line, and says what to do."""


class Refusal(FerruleError, ValueError):
    """The request cannot be answered as it stands. `param` is the field at fault."""

    status = 400

    def __init__(self, param: str | None, reason: str) -> None:
        super().__init__(param, reason)
        self.param = param
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.param}: {self.reason}" if self.param else self.reason


class NotFound(Refusal):
    status = 404


class TooLong(Refusal):
    """A shorter text could be answered."""


class InvalidAnswer(FerruleError):
    """The final check has caught an answer that breaks its constraint. Sending the request again will not help."""

    def __init__(self, param: str | None, why: str) -> None:
        super().__init__(f"The answer was withheld, because it does not satisfy {param}: {why}")
        self.param = param


class Unavailable(FerruleError):
    """The engine is full, stopping or dead. The same request may succeed later or elsewhere."""

    status = 503


@contextmanager
def in_callers_words(spelling: Mapping[str, str]) -> Iterator[None]:
    """Makes a refusal name its field as the caller spelled it."""
    try:
        yield
    except Refusal as refusal:
        if refusal.param is None or refusal.param not in spelling:
            raise
        raise type(refusal)(spelling[refusal.param], refusal.reason) from None


def brief(value: object, limit: int = 80) -> str:
    """A value from a caller, short enough for a message."""
    text = repr(value[: limit + 1] if isinstance(value, str | list | tuple) else value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def context_exceeded(param: str, fact: str, context: int, advice: str = "") -> Refusal:
    """LangChain and LiteLLM look for these very words before they fall back to another model."""
    limit = f"this model's maximum context length is {context}{advice}"
    return TooLong(param, f"{fact}, since {limit} (context_length_exceeded)")


def too_long(param: str, fact: str, context: int, advice: str = "") -> Refusal:
    """With the words that Anthropic's clients look for too."""
    return context_exceeded(param, f"{fact}; the prompt is too long", context, advice)


def install_hint(extra: str) -> str:
    return f'in a clone, run: pip install ".[{extra}]"'


def require_extra(extra: str, user: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise StartupError(f"{user} needs the extra {extra}; {install_hint(extra)}")


def first_line(error: BaseException) -> str:
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__).strip()[:300]
