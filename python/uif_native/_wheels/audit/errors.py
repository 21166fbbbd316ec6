"""The auditor's one error, and safe printing of names that came from a wheel."""


class UnusableInputError(Exception):
    """The input cannot be audited. The message says why, and what to do."""


def plain(text: str) -> str:
    """Escape whatever a terminal would act on: control codes, newlines and direction overrides."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
