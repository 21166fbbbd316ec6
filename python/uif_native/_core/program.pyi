"""Native programs. `_backends/cpu/program.py` writes their descriptions."""

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray
from typing_extensions import CapsuleType

_Array: TypeAlias = NDArray[Any]

KINDS: frozenset[str]

def bind(description: dict[str, Any], /) -> CapsuleType: ...
def run(
    program: CapsuleType, feeds: tuple[object, ...], wanted: tuple[int, ...] | None, /
) -> list[_Array] | None:
    """New C-contiguous arrays; or None, with nothing done, unless the feeds are as it was told."""

def run_traced(
    program: CapsuleType, feeds: tuple[object, ...], wanted: tuple[int, ...] | None, /
) -> tuple[list[_Array] | None, list[tuple[int, str, float, float, bool]]]:
    """What `run` gives, and what `trace` gives, of one run."""

def evaluate(program: CapsuleType, /) -> list[_Array]:
    """Runs a program without inputs. An output may be a read-only view of a constant."""

def rehearse(program: CapsuleType, feeds: tuple[_Array, ...], /) -> list[_Array]:
    """Reads only the feeds' shapes, from which every output must follow."""

def trace(
    program: CapsuleType, feeds: tuple[_Array, ...], mode: Literal["run", "rehearse", "rehearse for types"], /
) -> list[tuple[int, str, float, float, bool]] | None:
    """Each launch's step, algorithm, operations and seconds, and whether it runs in strips with the last.

    A rehearsal reads only the feeds' shapes, and gives None if a size depends on their values. One for types
    also gives None, and does not raise, if the sizes do not fit.
    """
