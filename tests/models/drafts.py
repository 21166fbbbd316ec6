"""A model that grows a node at a time. ONNX Runtime runs each at once, so only valid ones are kept."""

import numpy as np
import onnx

from .support import model, reference_session

# Their results are exact in float32, in any order of summing, if they and their inputs lie on a coarse grid.
_ROUNDED = ("Average", "Mean", "Norm", "Softmax", "LRN", "Sigmoid", "Tanh", "Erf", "Hard", "linear", "Div")
_GRID, _LARGEST, _MOST_ELEMENTS = 2.0**-6, 200, 3000


class Rejected(Exception):
    """The node is not valid at one of the sizes, or would make the comparison meaningless."""


class Tensor(str):
    """A value's name, with its arrays in each of the runs."""

    def __new__(cls, name, arrays, is_exact=True):
        self = super().__new__(cls, name)
        self.arrays, self.is_exact, self.dtype, self.rank = arrays, is_exact, arrays[0].dtype, arrays[0].ndim
        return self

    def size(self, axis):
        """Of an axis that is the same in every run."""
        sizes = {array.shape[axis] for array in self.arrays}
        if len(sizes) > 1:
            raise Rejected
        return sizes.pop()

    def declared(self, shape="[]"):
        return f"{onnx.TensorProto.DataType.Name(_code(self.dtype)).lower()}{shape} {self}"


def _code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


class Draft:
    def __init__(self, rng, inputs, shapes):
        """`shapes` are those that the inputs declare, as text."""
        self.rng, self.inputs, self.tensors = rng, inputs, list(inputs)
        self._signature = ", ".join(map(Tensor.declared, inputs, shapes))
        self._lines, self._constants, self._read, self._count = [], {}, set(), 0

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def pick(self, test=lambda x: True, kinds="f"):
        """Recent tensors are likelier, so that there are runs of nodes to fuse."""
        fitting = [x for x in self.tensors if x.dtype.kind in kinds and test(x)]
        if not fitting:
            raise Rejected
        return fitting[-1] if self.rng.random() < 0.6 else self.choose(*fitting)

    def weights(self, *shape):
        return (self.rng.integers(-2, 3, shape) / 2).astype(np.float32)

    def _name(self):
        self._count += 1
        return f"v{self._count}"

    def add(self, op, *inputs, outputs=1):
        """`op` comes with its attributes. An input that is no tensor becomes a constant."""
        constants = {f"c{self._count}_{i}": x for i, x in enumerate(inputs) if not isinstance(x, str)}
        constants = {name: np.asarray(x) for name, x in constants.items()}
        operands = [x if isinstance(x, str) else f"c{self._count}_{i}" for i, x in enumerate(inputs)]
        tensors = list(dict.fromkeys(x for x in inputs if isinstance(x, Tensor)))
        names = [self._name() for _ in range(outputs)]
        line = f"{', '.join(names)} = {op}({', '.join(operands)})"
        alone = model(f"({', '.join(x.declared() for x in tensors)}) => ()", line, **constants)
        alone.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        try:
            session = reference_session(alone)
            runs = [session.run(None, feed) for feed in self.feeds(tensors)]
        except Exception as error:  # Its errors have no base class of their own.
            raise Rejected from error
        is_exact = all(x.is_exact for x in tensors) and not any(word in op for word in _ROUNDED)
        results = [_checked(name, arrays, is_exact) for name, *arrays in zip(names, *runs, strict=True)]
        self._keep(line, tensors, results)
        self._constants |= constants
        return results[-1]

    def branch(self, condition, when_true, when_false):
        """Each function adds the nodes of a branch, and returns its float32 result."""
        bodies, results = [], []
        for grow in (when_true, when_false):
            outside = self._lines, self.tensors, self._read
            self._lines, self.tensors, self._read = [], list(self.tensors), set()
            try:
                results.append(self.add("Identity", grow()))
                bodies.append(f"g () => ({results[-1].declared()}) {{ {' '.join(self._lines)} }}")
            finally:
                self._lines, self.tensors, self._read = outside
        arrays = [results[not truth.item()].arrays[run] for run, truth in enumerate(condition.arrays)]
        result = _checked(self._name(), arrays, all(x.is_exact for x in results))
        line = f"{result} = If({condition}) <then_branch={bodies[0]}, else_branch={bodies[1]}>"
        self._keep(line, [condition], [result])
        return result

    def _keep(self, line, read, results):
        self._lines.append(line)
        self._read.update(read)
        self.tensors += results

    def feeds(self, tensors):
        return [{str(x): x.arrays[run] for x in tensors} for run in range(len(self.inputs[0].arrays))]

    def finish(self):
        """The model and its outputs: whatever nothing reads, and one tensor more."""
        made = self.tensors[len(self.inputs) :]
        outputs = list(dict.fromkeys([*(x for x in made if x not in self._read), self.choose(*made)]))
        signature = f"({self._signature}) => ({', '.join(x.declared() for x in outputs)})"
        return model(signature, "\n".join(self._lines), **self._constants), outputs


def _checked(name, arrays, is_exact):
    for array in arrays:
        if not 0 < array.size <= _MOST_ELEMENTS or array.ndim != arrays[0].ndim or array.ndim > 6:
            raise Rejected
        if array.dtype.kind == "f":
            if not np.abs(array).max() <= _LARGEST:
                raise Rejected
            is_exact = is_exact and not (array % _GRID).any()
    return Tensor(name, arrays, is_exact or arrays[0].dtype.kind != "f")
