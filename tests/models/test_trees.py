"""Ensembles of random trees against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

from uif_native.onnx import InferenceSession

from .nodes import node_model, run_node
from .support import assert_written_agrees
from .test_classical import TRANSFORMS, check

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
VALUES = [-np.inf, -1, 0, 0.1, 2, np.inf, np.nan]  # for features and splits alike, so that they often tie
X = np.random.default_rng(0).choice(VALUES, (600, 4)).astype(np.float32)


def forest(prefix, targets, trees=11, least_weight=-1.0):
    """Each leaf has a weight for each of `targets`."""
    rng, nodes, weights = np.random.default_rng(1), [], []

    def grow(tree, number, depth):
        if depth == 0 or rng.random() < 0.2:
            nodes.append((tree, number, 0, "LEAF", 0.0, 0, 0, 0))
            weights.extend((tree, number, target, rng.uniform(least_weight, 1) / trees) for target in targets)
        else:
            test = int(rng.integers(4)), str(rng.choice(MODES)), rng.choice(VALUES[:-1]), int(rng.integers(2))
            nodes.append((tree, number, *test, 2 * number + 1, 2 * number + 2))
            grow(tree, 2 * number + 2, depth - 1)
            grow(tree, 2 * number + 1, depth - 1)

    for tree in range(trees):
        grow(tree, 0, 4)
    names = "treeids nodeids featureids modes values missing_value_tracks_true truenodeids falsenodeids"
    return {
        f"{start}_{name}": list(values)
        for start, fields, rows in (("nodes", names, nodes), (prefix, "treeids nodeids ids weights", weights))
        for name, values in zip(fields.split(), zip(*rows, strict=True), strict=True)
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressor(aggregate):
    check("TreeEnsembleRegressor", X, n_targets=1, aggregate_function=aggregate, **forest("target", [0]))
    several = {"n_targets": 3, "base_values": [1.0, 2.0, 3.0], **forest("target", [0, 2, 1])}
    check("TreeEnsembleRegressor", X.astype("f8"), aggregate_function=aggregate, **several)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("classes", "base"), [([0], []), ([0], [0.1]), ([0, 1, 2], []), ([0, 1, 2], [0.1, 0, -0.1])]
)
def test_classifier(transform, classes, base):
    options = {"post_transform": transform} | ({"base_values": base} if base else {})
    labels = {"classlabels_int64s": [8, 3]} if classes == [0] else {"classlabels_strings": [*"xyz"]}
    check("TreeEnsembleClassifier", X, **forest("class", classes), **labels, **options)


def test_one_score_without_negative_weights_is_a_probability():
    check(
        "TreeEnsembleClassifier", X, classlabels_strings=["no", "yes"], **forest("class", [0], least_weight=0)
    )


def test_with_a_score_for_each_of_two_classes_the_higher_wins():
    trees = forest("class", [0, 1], least_weight=0)
    labels, scores = run_node(
        "ai.onnx.ml.TreeEnsembleClassifier", X, classlabels_int64s=[8, 3], outputs=2, **trees
    )
    assert labels.tolist() == np.where(scores[:, 1] > scores[:, 0], 3, 8).tolist() and len(set(labels)) == 2


def test_a_split_of_float64_is_not_rounded():
    trees = forest("target", [0])
    trees["nodes_values_as_tensor"] = numpy_helper.from_array(np.array(trees.pop("nodes_values")))
    check("TreeEnsembleRegressor", np.r_[X, X.astype("f8").round(1)], n_targets=1, **trees)


def by_place(dtype="f4", **changes):
    tensors = {"nodes_splits": [0, 0.5], "leaf_weights": [1, 20, 300], "membership_values": [2, -1, np.nan]}
    return {
        **{name: numpy_helper.from_array(np.array(x, dtype)) for name, x in tensors.items()},
        **{"nodes_modes": numpy_helper.from_array(np.array([6, 0], "u1")), "nodes_featureids": [0, 3]},
        **{"nodes_truenodeids": [0, 1], "nodes_trueleafs": [1, 1], "nodes_missing_value_tracks_true": [1, 0]},
        **{"nodes_falsenodeids": [1, 2], "nodes_falseleafs": [0, 1], "tree_roots": [0, 1]},
        **{"n_targets": 2, "leaf_targetids": [0, 1, 1], **changes},
    }


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sets_and_shared_branches(dtype):
    is_member, second = np.isin(X[:, 0], [2, -1]) | np.isnan(X[:, 0]), np.where(X[:, 3] <= 0.5, 20, 300)
    expected = np.c_[is_member, second * (2 - is_member)].astype(dtype)
    actual = run_node("ai.onnx.ml.TreeEnsemble", X.astype(dtype), opset=5, **by_place(dtype))
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [1, 0], "nodes_falseleafs": [0, 0]}, "leads back to itself"),
        ({"nodes_falsenodeids": [2, 2]}, "node 2 is out of range"),
        ({"nodes_truenodeids": [0, 3]}, "out of range"),
        ({"nodes_featureids": [0, -1]}, "feature -1 is out of range"),
        ({"nodes_featureids": [0, 4]}, "at least 5 features"),
        ({"nodes_featureids": [0]}, "equally long"),
        ({"leaf_targetids": [0, 1, 2]}, "target 2 is out of range"),
        ({"membership_values": None}, "no list of members"),
        ({"n_targets": 2**40}, "too large"),
    ],
)
def test_bad_tables_are_refused(changes, message):
    with pytest.raises(ValueError, match=f"node 'y0'.*{message}"):
        run_node("ai.onnx.ml.TreeEnsemble", X, opset=5, **by_place(**changes))


def test_a_missing_node_is_named():
    trees = forest("target", [0])
    trees["target_nodeids"][0] = 99
    with pytest.raises(ValueError, match="tree 0 has no node 99"):
        run_node("ai.onnx.ml.TreeEnsembleRegressor", X, n_targets=1, **trees)


def test_a_classifier_can_be_written_and_takes_any_number_of_rows():
    options = {"classlabels_int64s": [4, 5, 6], "post_transform": "SOFTMAX", **forest("class", [0, 1, 2])}
    source, feeds = node_model("ai.onnx.ml.TreeEnsembleClassifier", [X], opset=3, outputs=2, **options)
    assert_written_agrees(source, feeds)
    session = InferenceSession(source)
    for count in (0, 1):
        np.testing.assert_array_equal(
            session.run(None, {"x0": X[:count]})[1], session.run(None, feeds)[1][:count]
        )
