"""From a model to Vela's file, and the report of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._formats.tflite.export import Exported
from .._formats.tflite.export.serializing import can_serialize, serialize
from .._formats.tflite.schema import File, Subgraph
from .._optimize.samples import Progress, counted
from . import litert, vela
from .checking import compare, feeds_for
from .placing import placed
from .ports import with_integer_ports
from .reporting import has_weights, rewrites, shares
from .rounding import in_integers
from .sources import Request, Source, read_source
from .spelling import spelled
from .tidying import tidied

_MOST_LISTED = 12


class Choices(NamedTuple):
    keeps_float_ports: bool
    rewrites: bool
    max_error: float | None


class Result(NamedTuple):
    data: bytes
    given: Exported  # The file that Vela was given.
    quantization: dict[str, Any] | None
    report: dict[str, Any]


def _rounded(file: File, source: Source, progress: Progress) -> File:
    file = spelled(file, source.samples is not None)
    if source.samples is None:
        return in_integers(file, None)
    samples = source.samples.calibration

    def feeds(doing: str) -> Iterable[litert.Feed]:
        return feeds_for(file.subgraphs[0], source, counted(samples, len(samples), doing, progress))

    return in_integers(file, feeds)


def _hold_to(most: float, check: Mapping[str, Any] | None) -> None:
    if check is None:
        raise ValueError(f"the model cannot be run, so --max-error {most:g} cannot be checked: leave it out")
    if check["error"] > most:
        raise ValueError(
            f"on LiteRT the file's error is {check['error']:.3g}, above --max-error {most:g}:"
            " give more typical --data, try --no-rewrite, or allow more"
        )


class _Compiler:
    """Vela, which is asked only once about each file."""

    def __init__(self, source: Source, settings: vela.Settings, fix: str, progress: Progress) -> None:
        self._source, self._settings, self._fix, self._progress = source, settings, fix, progress
        self._unedited = serialize(source.file) if can_serialize(source.file) else None
        self._known: dict[bytes, vela.Compiled] = {}

    def bytes_of(self, file: File) -> bytes:
        """A file that needed no change keeps its metadata."""
        is_edited = self._unedited is not None and (data := serialize(file)) != self._unedited
        return data if is_edited else self._source.exported.data

    def __call__(self, file: File) -> vela.Compiled:
        if (data := self.bytes_of(file)) not in self._known:
            self._progress("Running Vela" + " again" * bool(self._known))
            self._known[data] = vela.run(data, self._settings, self._fix)
        return self._known[data]


def _prepared(
    source: Source, choices: Choices, compiler: _Compiler, progress: Progress
) -> tuple[File, list[dict[str, Any]]]:
    """The file to give Vela, and what was rewritten in it."""
    if not can_serialize(source.file):
        return source.file, []
    tidy = tidied(source.file)
    rounded = _rounded(tidy, source, progress) if choices.rewrites else tidy
    ported = rounded if choices.keeps_float_ports else with_integer_ports(rounded)
    final = placed(ported, compiler) if choices.rewrites else ported
    return final, rewrites(tidy, rounded) + rewrites(ported, final)


def _as_exported(data: bytes, subgraph: Subgraph, first: Exported) -> Exported:
    ports = zip(
        first.subgraph.inputs + first.subgraph.outputs, subgraph.inputs + subgraph.outputs, strict=True
    )
    reordered = frozenset(new for old, new in ports if old in first.reordered)
    in_float = sum(
        has_weights(x.name) and subgraph.tensors[x.outputs[0]].type == "float32" for x in subgraph.operations
    )
    return Exported(data, subgraph, reordered, first.rounded_again, min(first.widened, in_float))


def compile_model(request: Request, settings: vela.Settings, choices: Choices) -> Result:
    vela.check(settings)
    progress = request.progress
    progress(f"Reading {request.model}")
    source = read_source(request)
    otherwise = "try --no-rewrite" if choices.rewrites else "try other --data, or another form of the model"
    compiler = _Compiler(
        source, settings, "try other options for it" + ", or --no-rewrite" * choices.rewrites, progress
    )
    try:
        file, changes = _prepared(source, choices, compiler, progress)
        compiled, given = compiler(file), compiler.bytes_of(file)
        report = {**shares(file, compiled), "rewritten": changes, **compiled.estimates}
        if not report["npu_operators"]:
            left = report["cpu_operators"][:_MOST_LISTED]
            causes = "".join(f"\n  {x['operator']} {x['name']!r}: {x['reason']}" for x in left)
            raise ValueError(f"none of {request.model!r} can run on the NPU, so use --target tflite{causes}")
        report["check"] = compare(given, file.subgraphs[0], source, progress)
    except litert.LiteRTError as error:
        raise ValueError(
            f"LiteRT cannot run the file that was made for Vela ({error}): {otherwise}"
        ) from None
    if choices.max_error is not None:
        _hold_to(choices.max_error, report["check"])
    return Result(
        compiled.data, _as_exported(given, file.subgraphs[0], source.exported), source.quantization, report
    )
