"""A program that runs a file on LiteRT. It reads pickles of the file and then of feeds, and answers each."""

from __future__ import annotations

import os
import pickle
import sys

from ai_edge_litert.interpreter import Interpreter, OpResolverType


def _opened(data: bytes, kernels: list[str]) -> Interpreter:
    """With the first of these sets of kernels that has all its operators."""
    try:
        return Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels[0]])
    except ValueError:
        if not kernels[1:]:
            raise
        return _opened(data, kernels[1:])


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What LiteRT prints must not come among the answers.
    questions = os.fdopen(0, "rb")
    interpreter = _opened(pickle.load(questions), sys.argv[1:])
    interpreter.allocate_tensors()
    while questions.peek():
        feed = pickle.load(questions)
        for port, array in zip(interpreter.get_input_details(), feed, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        pickle.dump([interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()], answers)
        answers.flush()


if __name__ == "__main__":
    main()
