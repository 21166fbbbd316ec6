"""The torch.compile back end, against eager PyTorch."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional

from uif_native._formats.torch import backend, segment

from . import architectures as nets
from .support import assert_close, normal


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """Each model that is built."""
    models, make_model = [], segment.Model
    monkeypatch.setattr(segment, "Model", lambda network: models.append(make_model(network)) or models[-1])
    torch.compiler.reset()
    with torch.no_grad():
        yield models


def image(*shape):
    return torch.from_numpy(normal(*(shape or nets.IMAGE)))


def assert_same(compiled, module, x):
    actual, expected = (
        result if isinstance(result, tuple) else [result] for result in (compiled(x), module(x))
    )
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours.detach().numpy(), theirs.detach().numpy())
    return actual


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
        x, indices = functional.max_pool2d(first(x).sin(), 2, return_indices=True)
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
