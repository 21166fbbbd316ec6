"""The one pass that this package's files add their rules to."""

from ..rewriting import Pass

SIMPLIFY = Pass()
