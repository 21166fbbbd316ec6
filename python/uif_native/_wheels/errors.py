"""The wheel tools' errors, and safe printing of names that came from a wheel."""

from .._extras import missing


class UnusableInputError(Exception):
    """The input cannot be used. The message says why, and what to do."""


class NothingToAuditError(UnusableInputError):
    """An error for an input that comes alone. Among others, it is skipped."""


class OtherArchitectureError(NothingToAuditError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name!r} is {reason}; only x86-64 code can be audited")
        self.reason = reason


def missing_extra(module: str) -> UnusableInputError:
    return UnusableInputError(missing(module, extra="audit"))


def plain(text: str) -> str:
    """Escape whatever a terminal would act on: control codes, newlines and direction overrides."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
