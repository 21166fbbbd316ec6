"""A recommender like DLRM, with embedding bags, from both of PyTorch's exporters."""

import io
import itertools
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from uif_native.onnx import InferenceSession

from .nodes import integers
from .support import assert_agrees, assert_close, model, normal, reference_session, steps_of


def perceptron(*widths):
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))


class Recommender(nn.Module):
    """Its tables sum and average by turns. The first half take bags of one size, and the others offsets."""

    def __init__(self, tables=4, rows=50, width=8, bottom=(16,), top=(16,)):
        super().__init__()
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(rows, width, mode=("sum", "mean")[i % 2]) for i in range(tables)
        )
        self.bottom = perceptron(13, *bottom, width)
        self.top = nn.Sequential(perceptron(width + tables * (tables + 1) // 2, *top), nn.Linear(top[-1], 1))
        self.register_buffer("pairs", torch.tril_indices(tables + 1, tables + 1, -1))

    def forward(self, dense, fixed, listed, offsets):
        half, x = len(self.bags) // 2, self.bottom(dense)
        features = [x, *(self.bags[i](fixed[i]) for i in range(half))]
        features += [self.bags[half + i](listed[i], offsets[i]) for i in range(half)]
        stacked = torch.stack(features, 1)
        products = torch.bmm(stacked, stacked.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.top(torch.cat([x, products], 1)))

    def feeds(self, batch, bag=3):
        """Where there are offsets, the first bag of several is empty."""
        half, rows = len(self.bags) // 2, self.bags[0].num_embeddings
        offsets = np.sort(integers(0, batch * bag, half, batch))
        offsets[:, :2] = 0
        return {
            "dense": normal(batch, 13),
            "fixed": integers(0, rows, half, batch, bag),
            "listed": integers(0, rows, half, batch * bag),
            "offsets": offsets,
        }


def exported(network, feeds, dynamo):
    axes = {"dense": 0, "fixed": 1, "listed": 1, "offsets": 1}
    arguments, names = tuple(map(torch.from_numpy, feeds.values())), list(feeds)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if dynamo:
            shapes = {name: {axis: torch.export.Dim.DYNAMIC} for name, axis in axes.items()}
            program = torch.onnx.export(network, arguments, dynamic_shapes=shapes, dynamo=True, verbose=False)
            return program.model_proto.SerializeToString()
        file, varying = io.BytesIO(), {name: {axis: name} for name, axis in axes.items()}
        torch.onnx.export(network, arguments, file, input_names=names, dynamic_axes=varying, dynamo=False)
        return file.getvalue()


@pytest.mark.parametrize("dynamo", [False, True])
def test_it_agrees_with_pytorch_and_onnx_runtime(dynamo):
    torch.manual_seed(0)
    network = Recommender().eval()
    source = exported(network, network.feeds(5), dynamo)
    sessions = InferenceSession(source), reference_session(source)
    for batch in (1, 2, 7, 64):
        feeds = network.feeds(batch)
        ours, theirs = (session.run(None, feeds)[0] for session in sessions)
        assert_close(ours, theirs, 1e-5)
        assert_close(ours, network(*map(torch.from_numpy, feeds.values())).detach().numpy(), 1e-5)


@pytest.mark.parametrize(
    ("gather", "reduce", "axis", "is_fused"),
    [
        ("Gather", "ReduceSum<keepdims=0>", 1, True),
        ("Gather", "ReduceMean", -2, True),
        ("Gather", "ReduceSum", 0, False),
        ("Gather", "ReduceMean", 2, False),
        ("Gather<axis=1>", "ReduceSum", 1, False),
    ],
)
def test_rows_that_are_only_summed_are_not_copied(gather, reduce, axis, is_fused):
    body = f"r = {gather}(table, x) y = {reduce}(r, axes)"
    source = model("(int64[N,K] x) => (float[] y)", body, table=(40, 37), axes=[axis])
    feeds = {"x": integers(-30, 30, 900, 6)}
    assert (steps_of(assert_agrees(source, feeds), feeds) == ["EmbeddingBag"]) == is_fused
