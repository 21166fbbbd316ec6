"""What torch.compile takes beyond convolutional networks. Each function must become one segment."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from uif_native._formats.torch import backend

from .compiling import assert_same
from .support import normal


class Holder(nn.Module):
    """`function(self, layer(x), ...)`: the layer makes it worth a segment."""

    def __init__(self, function, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.layer, self.table = function, nn.Linear(8, 8), nn.Parameter(torch.randn(11, 8))
        for name, make in parts.items():
            setattr(self, name, make())

    def forward(self, x, *more):
        y = self.layer(x)
        return y, self.function(self, y, *more)


def inputs(batch=2, tokens=5):
    ids = torch.arange(batch * tokens).reshape(batch, tokens) * 7 % 11
    return torch.from_numpy(normal(batch, tokens, 8)), ids


def assert_one_segment(built, module, dynamic=False):
    compiled = torch.compile(module.eval(), backend=backend, fullgraph=True, dynamic=dynamic)
    for sizes in [(3, 5), (6, 9)] if dynamic else [(2, 5)]:
        assert_same(compiled, module, *inputs(*sizes))
    assert (len(built), built.left) == (1, set())


def arithmetic(self, x, ids):
    small, flags = ids.int() - 5, ids > 4
    return [
        *(ids / 2, ids * 0.5, small + ids, small * torch.ones_like(small).sum(), 3 - ids, -small.abs()),
        *(torch.add(x, ids[..., None], alpha=2), small // 3, small % 3, ids.clamp(2, 7), x.clamp(min=0)),
        *(ids < 4.5, small != 0, ids == small + 5, flags == ids, flags & ~(ids >= 9) | (small <= -4) ^ flags),
        *(flags * flags, flags * 2.5, ids.logical_and(x[..., 0]), torch.where(flags, ids, 0.5), x.long()),
        *(
            x.masked_fill(x < 0, -math.inf),
            x.abs() ** -0.5,
            x**3,
            2**x,
            small.sin(),
            x.cos(),
            x.log().isnan(),
        ),
        *(
            x.sum(),
            flags.sum(1),
            ids.amax(0),
            x.amin((0, 2), True),
            flags.any(0),
            flags.all(),
            flags.cumsum(1),
        ),
        *(x.var(-1), x.var((0, 1), unbiased=False, keepdim=True), F.normalize(x, dim=1), F.rms_norm(x, [8])),
    ]


def movement(self, x, ids):
    rows, columns, written = torch.arange(2)[:, None], ids[:1, :3] % 5 - 5, x.clone()
    written[:, 1:-2] = x[:, :2] * 2
    written[..., -3:] = 1
    wide = x.view(2, 5, 2, 4)
    return [
        *(x[rows, columns], x[:, columns], wide[:, columns, rows], wide[rows, :, rows.T], written),
        *(
            x.gather(1, ids[:1, :, None] % 5),
            x.index_select(2, ids[0] % 8),
            x.flip(0, -1),
            x.roll((2, -3), (1, 2)),
        ),
        *(
            torch.stack(x.unbind(1)[::2], -1),
            torch.cat([ids, x[..., -1], torch.empty(0)], 1),
            ids.repeat(2, 1, 3),
        ),
        *(x.tril(1), ids.triu(-1), x.new_zeros(3), torch.full_like(ids, 7), torch.arange(9, 2, -2).float()),
        *(x.clone(), x.clone(), ids.clone(), torch.baddbmm(x[..., :5], x, x.mT, beta=0.5, alpha=2)),
        *(
            F.pad(ids, (2, -1), value=3),
            x[0] @ x[1, 0],
            F.embedding(ids.int(), self.table),
            F.layer_norm(x, (5, 8)),
        ),
    ]


def images(self, x, ids):
    vector = self.table[0]
    statistics = vector, vector.abs(), vector.view(8, 1, 1), vector.view(1, 8)
    padded = [
        F.pad(x[..., :4], widths, mode)
        for mode in ("reflect", "replicate")
        for widths in ((2, -2), (-3, 3), (-1, -1), (1, -2, -3, 2))
    ]
    return padded, F.batch_norm(x.mT[..., None], *statistics), F.group_norm(x.mT, 2, vector)


def bags(self, x, ids):
    flat, starts = ids.flatten(), torch.arange(4) * 3 // 2 * 2
    return [
        *(F.embedding_bag(ids, self.table, mode=mode) for mode in ("sum", "mean", "max")),
        *(F.embedding_bag(flat, self.table, starts // 3, mode=m, padding_idx=7) for m in ("mean", "max")),
        F.embedding_bag(
            flat.int(), self.table, starts.int(), mode="sum", per_sample_weights=x[..., 0].flatten()
        ),
        F.embedding_bag(flat[:8], self.table, starts, include_last_offset=True),
    ]


def attention(self, x, ids):
    attend, query = F.scaled_dot_product_attention, x.view(2, 5, 4, 2).transpose(1, 2)
    key, value = query[:, :, 1:] * 2, query[:, :, :4] + 1
    holes = (ids[0, :, None] > ids[1, :4]) & (ids[0, :, None] > 0)  # The first row is wholly masked.
    return [
        *(attend(query, key, value, mask) for mask in (None, holes, holes[:, :1], x[:, None, :1, :4])),
        *(attend(query, key, value, is_causal=True, scale=scale) for scale in (None, 0.3)),
        attend(key, query, query, is_causal=True),
        attend(query, key, value, scale=-1),
        attend(query, key[:, :2], value[:, :2], holes, enable_gqa=True),
        # PyTorch writes these out.
        attend(query[0], key[0, :2], value[0, :2], holes, enable_gqa=True),
        attend(query, key[:1], x[:1, None, :4], is_causal=True),
    ]


@pytest.mark.parametrize("function", [arithmetic, movement, images, bags, attention])
def test_operators(function, built):
    assert_one_segment(built, Holder(function))


def test_the_fast_paths_of_pytorch(built):
    def forward(self, x, ids):
        padding, causal, own = ids > 6, torch.ones(5, 5, dtype=torch.bool).triu(1), self.late.self_attn
        weights = own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias
        return [
            *(self.late(x), self.early(x, causal), self.early(x, causal, padding)),
            self.late(x, src_key_padding_mask=padding | (ids[:, :1] == 0)),  # All of the first sample.
            *(own(x, x, x, padding), own(x, x[:, 1:], x[:, 1:], need_weights=False)[0]),
            torch._native_multi_head_attention(x, x, x, 8, 2, *weights, padding, True, True, 1),
        ]

    def layer(**options):
        return lambda: nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **options)

    assert_one_segment(built, Holder(forward, late=layer(), early=layer(activation="gelu", norm_first=True)))


def decoder(self, x, ids):
    """One block in the manner of Llama, over sequences that are padded with zeros."""
    batch, tokens = ids.shape
    is_real, places = ids != 0, torch.arange(tokens)
    angles = (is_real.cumsum(1) - 1)[:, None, :, None] * 0.1 ** (torch.arange(2) / 2)

    def rotated(heads):
        first, second = heads.chunk(2, -1)
        return torch.cat(
            [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1
        )

    x = x + F.embedding(ids, self.table)
    heads = self.projection(self.norm(x)).view(batch, tokens, 4, 4).transpose(1, 2)
    query, key, value = heads.split([2, 1, 1], 1)
    mask = (places[:, None] >= places) & is_real[:, None, None]
    mixed = F.scaled_dot_product_attention(rotated(query), rotated(key), value, mask, enable_gqa=True)
    x = x + self.layer(mixed.transpose(1, 2).reshape(batch, tokens, -1))
    x = x + self.network(x)[:, : x[:, 1:].shape[1] + 1] / math.sqrt(tokens)
    return F.linear(x[:, -1], self.table)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_transformer_is_one_segment(built, dynamic):
    module = Holder(
        decoder,
        norm=lambda: nn.RMSNorm(8),
        projection=lambda: nn.Linear(8, 16, bias=False),
        network=lambda: nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8)),
    )
    assert_one_segment(built, module, dynamic)
    assert dynamic or {"MatMul+gelu", "MatMul+Add"} <= {step.operator for step in built[0].plan()}


@pytest.mark.parametrize(
    "look_up",
    [
        lambda self, x, ids: F.embedding(ids, self.table),
        lambda self, x, ids: F.embedding_bag(ids, self.table, mode="sum"),
        lambda self, x, ids: self.table.gather(0, ids),
    ],
)
def test_an_index_out_of_range_raises_what_it_does_in_pytorch(look_up, built):
    module, (x, ids) = Holder(look_up), inputs()
    compiled = torch.compile(module, backend=backend)
    for index in (-1, 11):
        wrong = ids.masked_fill(ids == 3, index)
        with pytest.raises((IndexError, RuntimeError)) as theirs:
            module(x, wrong)
        with pytest.raises(theirs.type) as ours:
            compiled(x, wrong)
        assert str(ours.value) == str(theirs.value)
    assert_same(compiled, module, x, ids)
    assert (len(built), built.left) == (1, set())


def test_an_embedding_table_is_read_where_it_lies(built):
    module = Holder(lambda self, x, ids: F.embedding(ids, self.table))
    compiled = torch.compile(module, backend=backend)
    for _ in range(2):
        assert_same(compiled, module, *inputs())
        module.table.data[3, 1] += 1
    assert len(built) == 1


def test_a_call_that_only_pytorch_can_make_goes_to_it_with_a_warning(built):
    """We refuse a last offset that is not the number of indices."""

    def forward(self, x, ids):
        return F.embedding_bag(ids[0], self.table, torch.arange(3), mode="sum", include_last_offset=True)

    module = Holder(forward)
    with pytest.warns(RuntimeWarning, match="left a call to PyTorch: .*offsets must rise"):
        assert_same(torch.compile(module, backend=backend), module, *inputs())
