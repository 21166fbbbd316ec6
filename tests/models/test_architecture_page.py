"""What docs/architecture.md tells a newcomer is true."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import uif_native as uif
from uif_native import _backends
from uif_native._graph.graph import Work
from uif_native._graph.registry import OPERATORS, Operator
from uif_native._spec.encoding import Encoding
from uif_native._spec.layer import Epilogue
from uif_native._spec.steps import Block, Step, Tensor

from .support import assert_agrees, normal, unary_model

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_its_examples_are_the_real_code():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(uif.__file__).parent.rglob("*.py"))
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) >= 3 and not [example for example in examples if example not in source]


def test_one_function_adds_an_operator(monkeypatch):
    def cosine(x):
        return Work("host", x.dtype, x.shape, {"function": np.cos})

    monkeypatch.setitem(OPERATORS, "Cos", Operator(cosine))
    assert_agrees(unary_model("a = Cos(w) b = Cos(x) y = Add(a, b)", w=(3,)), {"x": normal(2, 3)})


def test_one_file_adds_a_back_end(tmp_path, monkeypatch):
    (tmp_path / "abacus.py").write_text("def open_device(index):\n    raise LookupError(f'bead {index}')\n")
    monkeypatch.setattr(_backends, "__path__", [*_backends.__path__, str(tmp_path)])
    with pytest.raises(LookupError, match="bead 3"):
        uif.matmul([[1.0]], [[1.0]], device="abacus:3")
    del sys.modules["uif_native._backends.abacus"]
    for name in ("protocol", "slate", "cpu:0"):
        with pytest.raises(ValueError, match=f"unknown device '{name}'"):
            uif.matmul([[1.0]], [[1.0]], device=name)


def test_the_cpu_declines_a_step_whose_parameters_it_would_ignore():
    cpu, plain, x = _backends.select("cpu"), Encoding(np.dtype("f")), Tensor(np.dtype("f"), None)

    def product(*addend, **epilogue):
        return Step(
            "matmul", [x, x, *addend], [x], {"a": plain, "b": plain, "epilogue": Epilogue(plain, **epilogue)}
        )

    assert cpu.supports(product())
    last = Step("layer", [x], [x], {"epilogue": Epilogue(plain), "channels_last": True})
    for step in (product(x), product(alpha=2.0), product(bias=np.ones(2)), last, last._replace(kind="guess")):
        assert not cpu.supports(step)
        with pytest.raises(ValueError, match="no step of the kind"):
            cpu.bind(Block([x], [step], [x]))
