"""Writes docs/operators.md from the registry and ONNX's suite: `python -m tests.models.operator_page`."""

from pathlib import Path

import onnx

from uif_native._formats.onnx.support import supported_operators

from .suite import CASES, MISSES, miss_of

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
_TEXT = """\
# Operators

`python -m tests.models.operator_page` writes this page from the registry of operators, and `nox -s models`
checks it. [Running models](models.md) has the types, the limits, and where we depart from ONNX Runtime.

| Domain | State | Count | Operators |
|---|---|---|---|
{operators}

An operator that is *defined* is expanded into ours from the function body that ONNX gives it, so loading it
imports the `onnx` package. A few rare operators run through NumPy, with the GIL, and a plan shows those as
`numpy`. Any attribute, type or operator that we lack is refused at load, all in one message.

## ONNX's test suite

onnx {version} has {total:,} node cases, and {passed:,} pass. These are all of the others:

| Cases | Count | Result | Reason |
|---|---|---|---|
{misses}
"""


def _operator_rows():
    ours = set(supported_operators())
    schemas = {f"{x.domain}.{x.name}".lstrip("."): x for x in onnx.defs.get_all_schemas()}
    groups = {}
    for name in sorted(ours | schemas.keys(), key=str.lower):
        schema = schemas.get(name)
        is_defined = schema and (schema.has_function or schema.has_context_dependent_function)
        domain, _, short = name.rpartition(".")
        groups.setdefault((domain or "ai.onnx", 0 if name in ours else 1 if is_defined else 2), []).append(
            short
        )
    for (domain, state), names in sorted(groups.items()):
        yield f"| `{domain}` | {('Ours', 'Defined', 'Refused')[state]} | {len(names)} | {', '.join(names)} |"


def text():
    found = [miss_of(case) for case in CASES]
    misses = (
        f"| {', '.join(f'`{name}`' for name in miss.names.split())} | {found.count(miss)} "
        f"| {miss.result} | {miss.reason} |"
        for miss in MISSES
    )
    return _TEXT.format(
        operators="\n".join(_operator_rows()),
        version=onnx.__version__,
        total=len(CASES),
        passed=found.count(None),
        misses="\n".join(misses),
    )


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
