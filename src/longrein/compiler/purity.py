"""What keeps a step from being compiled."""

from contextvars import ContextVar

TRACING = ContextVar("tracing", default=False)


class UntraceableError(Exception):
    """The step is not pure. The message says in what way."""


def refuse_in_a_trace(what: str) -> None:
    """For code whose effect a compiled program would lack."""
    if TRACING.get():
        raise UntraceableError(what)
