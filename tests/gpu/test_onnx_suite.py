"""Every node case of ONNX's test suite that the CPU passes, with a GPU for the device."""

from models.suite import CASES, check, miss_of

import uif_native as uif


def test_onnx_node_cases(gpu):
    failures, operators = {}, set()

    def run(case, inputs):
        loaded, launches = uif.load(case.model, device=gpu), []
        results = loaded._run(tuple(inputs), None, launches)
        if launches and all(launch.device == gpu for launch in launches):
            operators.update(node.op_type for node in case.model.graph.node)
        return results

    for case in (case for case in CASES if miss_of(case) is None):
        try:
            check(case, lambda inputs: run(case, inputs))  # noqa: B023
        except Exception as error:
            failures[case.name] = " ".join(repr(error).split())[:300]
    assert not failures, "\n".join(map(str, failures.items()))
    assert operators >= {"Attention", "AveragePool", "Elu", "Erf", "GatherND", "Mish", "Pad", "Where"}
