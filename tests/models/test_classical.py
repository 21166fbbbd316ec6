"""The operators of ai.onnx.ml against ONNX Runtime. Those for trees have a file of their own."""

import numpy as np
import pytest
from onnx import numpy_helper

from .nodes import integers, reference_node, run_node
from .support import assert_close, normal

X = normal(40, 5)
WHOLE = integers(-3, 4, 6, 3)
WORDS = np.array([["b", "zebra"], ["", "a"]], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def check(op, *inputs, opset=3, tolerance=1e-5, **options):
    op = f"ai.onnx.ml.{op}"
    if "Classifier" in op:
        options["outputs"] = 2
    results = [run(op, *inputs, opset=opset, **options) for run in (run_node, reference_node)]
    for actual, expected in zip(*results, strict=True) if "outputs" in options else [results]:
        if expected.dtype.kind == "f":
            assert_close(actual, expected, tolerance)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def floats(count, seed=0):
    return normal(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    for count, labels in ((1, [7, 3]), (2, [7, 3]), (3, [5, 1, 9])):
        model = {"coefficients": floats(5 * count), "intercepts": floats(count), "post_transform": transform}
        check("LinearRegressor", X, targets=count, **model)
        check("LinearClassifier", X, classlabels_ints=labels, **model)
    check("LinearClassifier", X[0].astype("f8"), classlabels_strings=[*"xyz"], ranked=False, **model)


def test_probit():
    x = np.linspace(0.02, 0.98, 14, dtype="f4").reshape(-1, 2)
    check(
        "LinearRegressor", x, coefficients=[1.0, 0, 0, 1], targets=2, post_transform="PROBIT", tolerance=1e-4
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vectors(kernel):
    shared = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": floats(45)}
    for one_class in (0, 1):
        check(
            "SVMRegressor", X, n_supports=9, coefficients=floats(9), rho=[0.3], one_class=one_class, **shared
        )
    for counts in ([4, 5], [2, 3, 1, 3]):
        pairs = len(counts) * (len(counts) - 1) // 2
        model = {
            "vectors_per_class": counts,
            "coefficients": floats(9 * len(counts) - 9),
            "rho": floats(pairs),
            **shared,
        }
        check("SVMClassifier", X, classlabels_ints=counts, **model)
        check("SVMClassifier", X, classlabels_ints=counts, post_transform="LOGISTIC", **model)
        calibration = {"prob_a": floats(pairs, 1), "prob_b": floats(pairs, 2)}
        check(
            "SVMClassifier",
            X,
            classlabels_strings=[*"abcd"][: len(counts)],
            **model,
            **calibration,
            tolerance=1e-4,
        )


def test_support_vector_machines_without_vectors():
    linear = {"rho": [0.3], "kernel_params": [0.0, 0.0, 0.0]}
    check("SVMRegressor", X, n_supports=0, coefficients=floats(5), **linear)
    check("SVMClassifier", X, coefficients=floats(15), classlabels_ints=[3, 4, 5], **linear)


def test_distances_keep_their_digits_far_from_the_origin():
    vectors = (X[:9] + 5000).ravel().tolist()
    model = {"kernel_type": "RBF", "kernel_params": [0.2, 0.0, 0.0], "coefficients": floats(9), "rho": [0.0]}
    check("SVMRegressor", X + 5000, n_supports=9, support_vectors=vectors, **model)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_numeric_features(dtype):
    x = np.r_[WHOLE, [[0, 0, 0], [-1, -2, -3]]].astype(dtype)
    check("Scaler", x, offset=floats(3), scale=floats(3, 1))
    check("Scaler", x[0], offset=[1.0], scale=[0.5])
    for norm in ("MAX", "L1", "L2"):
        check("Normalizer", x, norm=norm)
    check("ArrayFeatureExtractor", x, [[2], [0]])
    check("ArrayFeatureExtractor", x[0], [2, 0, 2], ranked=False)
    check("FeatureVectorizer", x, x, x[:, :1], inputdimensions=[2, 5, 1])
    check("OneHotEncoder", x, cats_int64s=[2, -1, 0])


def test_thresholds_and_missing_values():
    check("Binarizer", X, threshold=0.25)
    gaps = np.where(X > 1, np.nan, X.round())
    check("Imputer", gaps, replaced_value_float=np.nan, imputed_value_floats=floats(5))
    check("Imputer", X.round(), replaced_value_float=1.0, imputed_value_floats=[9.5])
    check("Imputer", WHOLE, replaced_value_int64=-1, imputed_value_int64s=[10, 20, 30])


def test_categories():
    texts, numbers = ["b", "a", ""], [3, -2, 0]
    check("OneHotEncoder", WORDS, cats_strings=texts)
    check("ArrayFeatureExtractor", WORDS, [1])
    for x in (WORDS, WHOLE):
        check(
            "CategoryMapper", x, cats_strings=texts, cats_int64s=numbers, default_int64=8, default_string="?"
        )
        check("LabelEncoder", x, classes_strings=texts, default_int64=-5, default_string="?", opset=1)
    check("LabelEncoder", WORDS, keys_strings=texts, values_strings=[*"xyz"])
    check("LabelEncoder", WHOLE, keys_int64s=numbers, values_floats=floats(3), default_float=0.5)
    check(
        "LabelEncoder",
        np.array([np.nan, 2, 1], "f4"),
        keys_floats=[np.nan, 1.0],
        values_int64s=[5, 6],
        opset=4,
    )
    tables = {"keys_tensor": [1.0, 2.0], "values_tensor": [0.1, 0.2], "default_tensor": [0.3]}
    check(
        "LabelEncoder",
        WHOLE.astype("f8"),
        opset=4,
        **{k: numpy_helper.from_array(np.array(v)) for k, v in tables.items()},
    )


@pytest.mark.parametrize(
    ("op", "x", "attributes", "message"),
    [
        ("OneHotEncoder", WORDS, {"cats_strings": ["a", "b", ""], "zeros": 0}, "'zebra' is none of its"),
        ("OneHotEncoder", WHOLE, {"cats_strings": ["a"]}, "needs cats_int64s"),
        ("LabelEncoder", WHOLE, {"keys_strings": ["a"], "values_int64s": [1]}, "is given int64"),
        (
            "LinearRegressor",
            X,
            {"coefficients": floats(5), "targets": 2},
            "5 coefficients do not make 2 rows",
        ),
        ("LinearRegressor", X, {"coefficients": floats(4)}, "does not fit"),
        ("Scaler", WORDS, {}, "holds strings"),
    ],
)
def test_a_bad_node_is_refused(op, x, attributes, message):
    with pytest.raises(ValueError, match=message):
        run_node(f"ai.onnx.ml.{op}", x, opset=3, **attributes)
