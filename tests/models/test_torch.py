"""The torch.compile back end, against eager PyTorch."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from uif_native._core import checksum
from uif_native._formats.torch import backend, segment

from . import architectures as nets
from .compiling import assert_same
from .support import assert_close, normal

pytestmark = pytest.mark.usefixtures("built")


def image(*shape):
    return torch.from_numpy(normal(*(shape or nets.IMAGE)))


def block():
    return nets.seeded(lambda: nets.unit(3, 4))


@pytest.mark.parametrize("architecture", [nets.resnet, nets.unet])
def test_a_whole_network_is_one_graph_built_once(architecture, built):
    module = nets.seeded(architecture).to(memory_format=torch.channels_last)
    compiled = torch.compile(module, backend=backend, fullgraph=True)
    for x in (image(), -image()):
        assert_same(compiled, module, x)
    (model,) = built
    assert len(model.inputs) == len(model.outputs) == 1
    products = [
        part for part in module.modules() if isinstance(part, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    ]
    assert sum(step.operator.startswith(("Conv", "MatMul")) for step in model.plan()) == len(products)


def test_sizes_may_vary(built):
    resized = nets.Joined(lambda x: functional.interpolate(x, x.shape[2:][::-1], mode="bilinear"))
    module = nn.Sequential(resized, block(), nets.classifier(4)).eval()
    compiled = torch.compile(module, backend=backend, dynamic=True)
    for shape in ((2, 3, 8, 9), (5, 3, 12, 7)):
        assert_same(compiled, module, image(*shape))
    assert len(built) == 1


def test_pytorch_keeps_what_we_lack(built):
    def forward(x, first, second):
        x, indices = functional.max_pool2d(first(x).lgamma(), 2, return_indices=True)
        x = functional.interpolate(x[..., 1:], scale_factor=1.5)
        return second(x).view(-1).cumsum(0), x.view(-1), indices

    module = nets.Joined(forward, block(), nn.Conv2d(4, 4, 1))
    assert_same(torch.compile(module, backend=backend), module, image())
    assert len(built) == 2


def test_a_complex_factor_stays_with_pytorch():
    module = nets.Joined(lambda x, conv: (conv(x) * 2j).imag, block())
    assert_same(torch.compile(module, backend=backend), module, image())


def test_batch_norm_written_out_as_detectors_freeze_it_is_folded(built):
    def frozen(x, conv, norm):
        scale = norm.weight.reshape(1, -1, 1, 1) * (norm.running_var.reshape(1, -1, 1, 1) + 1e-5).rsqrt()
        return (conv(x) * scale + norm.bias.reshape(1, -1, 1, 1)).relu()

    module = nets.Joined(frozen, *block()[:2])
    assert_same(torch.compile(module, backend=backend), module, image())
    (model,) = built
    assert [step.operator for step in model.plan()] == ["Conv+relu"]


def test_views_and_mutation_behave_as_in_pytorch():
    def forward(x, conv):
        y = conv(x.mul_(2))
        return y, y[:, 1:]

    module, x = nets.Joined(forward, block()), image()
    whole, part = torch.compile(module, backend=backend)(x)
    assert torch.equal(x, 2 * image())
    assert_close(whole.numpy(), module(image())[0].numpy())
    whole.zero_()
    assert not part.any()


def test_changed_weights_are_noticed(built):
    module = block()
    compiled = torch.compile(module, backend=backend)
    changes = [
        lambda: None,
        lambda: module[0].weight[1, 1, 1].add_(1),
        lambda: module[0].weight.data.mul_(2),
        lambda: module.load_state_dict(nets.unit(3, 4).state_dict()),
        lambda: setattr(module[0], "weight", nn.Parameter(torch.randn(4, 3, 3, 3))),
        lambda: (module.train()(image()), module.eval()),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert_same(compiled, module, image())
        assert len(built) == count


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3)
        self.register_buffer("past", torch.zeros(1, 3, 2))

    def forward(self, x):
        x = torch.cat([self.past, x], 2)
        self.past = x[..., -2:]
        return self.conv(x)


def test_a_new_state_in_every_call_packs_nothing_again(built):
    module, x = Streaming(), image(1, 3, 24)
    compiled = torch.compile(module, backend=backend)
    pieces = [compiled(piece) for piece in x.split(4, 2)]
    assert_close(torch.cat(pieces, 2).numpy(), module.conv(functional.pad(x, (2, 0))).numpy())
    assert len(built) <= 2  # Dynamo traces again for the first state that is a view.


def test_replacing_one_weight_leaves_nothing_on_the_others():
    module, counts = nn.Conv2d(3, 4, 3), []
    compiled = torch.compile(module, backend=backend)
    for _ in range(6):
        module.bias = nn.Parameter(torch.randn(4))
        assert_same(compiled, module, image())
        gc.collect()
        counts.append(weakref.getweakrefcount(module.weight))
    assert counts[-1] == counts[2]


def test_instances_keep_their_own_weights_and_release_them(built):
    with torch.inference_mode():
        modules = [nn.Conv2d(3, 4, 3) for _ in range(2)]
        call = torch.compile(lambda module, x: module(x), backend=backend)
        for module in modules * 2:
            assert_close(call(module, image()).numpy(), module(image()).numpy())
    assert len(built) == 2

    def packed():
        gc.collect()
        return sum(type(item) is segment._Packed for item in gc.get_objects())

    before = packed()
    del module, modules[1]
    assert packed() == before - 1


def test_gradients_and_other_types_stay_with_pytorch(built):
    module = block()
    compiled = torch.compile(module, backend=backend)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(each(image()).sum(), module[0].weight)[0] for each in (compiled, module)
        )
    assert torch.equal(ours, theirs)
    module.double()
    assert_same(compiled, module, image().double())
    assert not built


def fused_step(weight):
    weight.grad = torch.zeros_like(weight)
    weight.grad[2, 1, 1, 1] = 1
    torch.optim.SGD([weight], lr=1, fused=True).step()


def swap_filters(weight):
    weight.data[[1, 2]] = weight.data[[2, 1]]


def test_writes_that_pytorch_does_not_count_are_noticed(built):
    module = block().to(memory_format=torch.channels_last)
    compiled = torch.compile(module, backend=backend)
    changes = [
        lambda weight: None,
        fused_step,
        lambda weight: weight.data[1, 2, 0, 1].add_(1),
        lambda weight: np.negative.at(weight.numpy(), (3, 0, 1, [0, 2])),
        swap_filters,
        lambda weight: module[1].running_var.data[2].add_(1),
        lambda weight: weight.share_memory_().data[1, 1, 1, 1].add_(1),
    ]
    for count, change in enumerate(changes, 1):
        change(module[0].weight)
        for _ in range(2):
            assert_same(compiled, module, image())
        assert len(built) == count


def test_a_write_in_inference_mode_is_noticed():
    with torch.inference_mode():
        module = nn.Linear(5, 7)
        compiled = torch.compile(module, backend=backend)
        for _ in range(2):
            assert_same(compiled, module, image(2, 5))
            module.weight[3, 2] += 1


def test_a_row_has_the_same_bits_in_any_batch():
    compiled, x = torch.compile(nn.Linear(512, 512), backend=backend), image(9, 512)
    with torch.no_grad():
        assert torch.equal(compiled(x[:1]), compiled(x)[:1])


def test_weights_need_not_be_aligned():
    module, memory = nn.Linear(8, 3), bytearray(1 + 24 * 4)
    unaligned = torch.frombuffer(memory, dtype=torch.float32, offset=1).view(3, 8)
    module.weight.data = unaligned.copy_(module.weight.data)
    compiled = torch.compile(module, backend=backend)
    for _ in range(2):
        assert_same(compiled, module, image(2, 8))
        module.weight.data[1, 2] += 9


def test_the_checksum_follows_each_element_and_its_place(set_threads, rng):
    arrays = tuple(normal(size) for size in (3, 256, 200_001))
    set_threads(1)
    seen = {checksum.of(arrays)}
    set_threads(3)
    assert checksum.of(arrays) in seen
    for array in arrays:
        for place in {0, array.size - 1, *rng.integers(array.size, size=20)}:
            array.view(np.uint32)[place] ^= 1 << int(rng.integers(32))
            assert checksum.of(arrays) not in seen
            seen.add(checksum.of(arrays))
    for length in (1, 2, 4, 16, 256, 65536):
        pair = arrays[2][: 2 * length]
        pair[:] = np.roll(pair, length)
        assert checksum.of(arrays) not in seen
        seen.add(checksum.of(arrays))
    with pytest.raises(ValueError, match="C-contiguous"):
        checksum.of((arrays[1][::2],))


def test_without_the_check_only_counted_writes_are_noticed(built):
    module = block()
    compiled = torch.compile(module, backend=backend, options={"check_weights": False})
    before = compiled(image())
    module[0].weight.data.add_(1)
    assert torch.equal(compiled(image()), before)
    module[0].weight[0, 0, 0, 0] += 1
    assert_same(compiled, module, image())


def test_strict_precision_keeps_a_huge_value_to_its_own_field():
    module, x = nn.Conv2d(32, 32, 3, padding=1), image(1, 32, 32, 32)
    x[0, 3, 6, 6] = 1e20
    results = torch.compile(module, backend=backend, options={"precision": "strict"})(x), module(x)
    for result in results:
        result[..., 5:8, 5:8] = 0
    assert_close(*(result.numpy() for result in results))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"precision": "half"}}, "'strict', 'default', 'fast', not 'half'"),
        ({"options": {"max_autotune": True}}, "'check_weights'], not \\['max_autotune'"),
        ({"options": {"check_weights": "no"}}, "True or False, not 'no'"),
        ({"mode": "max-autotune"}, "is Inductor's"),
    ],
)
def test_a_wrong_option_is_named(arguments, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend=backend, **arguments)(image())


def dual(function, x):
    with torch.autograd.forward_ad.dual_level():
        result = function(torch.autograd.forward_ad.make_dual(x, x.cos()))
        return tuple(torch.autograd.forward_ad.unpack_dual(result))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "transform",
    [
        lambda function, x: torch.func.jvp(function, (x,), (x.cos(),)),
        lambda function, x: torch.func.grad(lambda y: function(y).square().sum())(x),
        lambda function, x: torch.func.vmap(function)(torch.stack([x, -x])),
        dual,
    ],
    ids=["jvp", "grad", "vmap", "dual"],
)
def test_transforms_give_what_they_do_in_pytorch(transform):
    module = nn.Sequential(nn.Conv2d(2, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear"))
    module.requires_grad_(False)
    x, compiled = image(1, 2, 3, 3), torch.compile(module, backend=backend)
    compiled(x)  # What is compiled for plain tensors must not serve the others.
    assert_same(lambda x: transform(compiled, x), lambda x: transform(module, x), x)
    inside = torch.compile(lambda x: transform(module, x), backend=backend)
    assert_same(inside, lambda x: transform(module, x), x)
