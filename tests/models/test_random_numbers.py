"""The random operators: their distributions, and what a seed promises."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import uif_native as uif

from .nodes import node_model, run_node
from .support import model, simplified

COUNT = 100_001


def distance(samples, cumulative):
    """Kolmogorov and Smirnov's statistic, which a true sample puts above 2 once in 1,500 times."""
    ordered = np.sort(samples.ravel().astype(np.float64))
    return np.abs(cumulative(ordered) - np.arange(ordered.size) / ordered.size).max() * ordered.size**0.5


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (11, np.float64)])
def test_distributions(code, dtype):
    x = run_node("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0, seed=1.0, dtype=code)
    assert x.dtype == dtype
    assert distance(x, np.vectorize(lambda v: (1 + math.erf((v - 3) / 2 / 2**0.5)) / 2)) < 2
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.02
    x = run_node("RandomUniformLike", np.zeros((COUNT, 1), np.int8), low=-1.0, high=3.0, seed=1.0, dtype=code)
    assert (x.shape, x.dtype) == ((COUNT, 1), dtype)
    assert distance(x, lambda v: (v + 1) / 4) < 2


def test_the_upper_bound_is_never_drawn():
    assert run_node("RandomUniform", shape=[100], low=2.0**23, high=2.0**23 + 2).max() == 2**23 + 1


def test_bernoulli():
    x = run_node("Bernoulli", np.tile(np.float32([0, 0.3, 1]), (COUNT, 1)), seed=2.0, dtype=9)
    assert x.dtype == np.bool_
    assert x.mean(0).tolist() == [0, pytest.approx(0.3, abs=0.006), 1]


def test_multinomial():
    logits = np.float32([[0, -np.inf, np.log(3), -np.inf], [1000, 1000, 1000, 1000]])
    x = run_node("Multinomial", logits, sample_size=COUNT, seed=3.0)
    assert x.dtype == np.int32
    shares = [np.bincount(row, minlength=4) / COUNT for row in x]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75, 0], [0.25] * 4], rtol=0.03)
    with pytest.raises(ValueError, match="none may be NaN"):
        run_node("Multinomial", np.float32([[0, np.nan]]))


def runs(threads=1, **seed):
    noise = uif.load(node_model("RandomNormal", [], shape=[COUNT], **seed)[0], threads=threads)
    return [noise().tobytes() for _ in range(3)]


def test_a_seed_fixes_the_sequence_of_runs_whatever_the_threads():
    assert runs(seed=0.0) == runs(threads=3, seed=0.0)
    assert len({*runs(seed=0.0), *runs(seed=0.5), *runs(), *runs()}) == 12


def test_callers_at_once_share_out_the_sequence_and_a_plan_takes_none_of_it():
    source, _ = node_model("RandomUniform", [], shape=[50], seed=4.0)
    alone, shared = uif.load(source), uif.load(source)
    shared.plan()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: shared().tobytes(), range(40))) == {
            alone().tobytes() for _ in range(40)
        }


def test_noise_on_a_constant_is_neither_folded_nor_merged():
    body = "a = RandomNormalLike(w) b = RandomNormalLike(w) y = Sub(a, b)"
    source = model("() => (float[] y)", body, w=(8,))
    noise = uif.load(source)
    assert (noise() != noise()).all()
    assert uif.load(simplified(source))().all()
