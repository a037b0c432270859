"""The vendor's list of operators and more, against torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.importers.pytorch.running import Function, assert_torchs_answers, imported, noise

torch.manual_seed(0)
PLAIN = "abs cos erf erfc exp expm1 floor neg relu sigmoid sin tanh"
POSITIVE = "log log10 log1p log2 reciprocal rsqrt sqrt"
ACTIVATIONS = "celu elu hardswish hardtanh leaky_relu relu6 selu silu mish hardsigmoid"
BINARY = "add sub mul div true_divide floor_divide eq ne ge gt le lt"
PLACES = torch.tensor([2, 0, 1])


def written_through_views(x):
    y = x.clone()
    y[:, 1] = 0
    y[..., 1:3].mul_(2).add_(x[..., :2])
    y.transpose(1, 2)[:, 0, ::2].sigmoid_()
    y[0, 2].copy_(x[0, 0])
    y[:, PLACES[:2]] = x[:, 2:] + 1
    y[y > 1] = 1
    return y, y.clone().zero_(), torch.empty(1, 4, 6, 5).copy_(x)


def in_place_shapes(x):
    return x[0, 0].clone().t_(), x.clone().squeeze_(0), x.clone().transpose_(1, 3)


def sampled(x):
    grid = F.affine_grid(x[:, 0, :2, :3], (1, 4, 3, 3), align_corners=False)
    return grid, F.grid_sample(x, grid, align_corners=False)


def statistics(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


def each(x, *layers):
    return [layer(x) for layer in layers]


CASES = {
    "functions": lambda x: [getattr(x, name)() for name in PLAIN.split()],
    "functions in place": lambda x: [getattr(x + 0, f"{name}_")() for name in PLAIN.split()],
    "positive": lambda x: [
        getattr(x.abs() + 0.1, name + end)() for name in POSITIVE.split() for end in ("", "_")
    ],
    "activations": lambda x: [
        getattr(F, name)(x * 3, inplace=flag)
        for name in ACTIVATIONS.split()
        for flag in (False, True)
    ],
    "more activations": lambda x: [
        *(F.gelu(x), F.gelu(x, approximate="tanh"), F.hardshrink(x), F.softshrink(x)),
        *(F.logsigmoid(x), F.softplus(x), F.softplus(x, 2, 1), F.threshold(x, 0.1, 2)),
        *(F.threshold_(x + 0, 0.5, 0.5), F.prelu(x, PLACES.new_ones(4) / 8), F.glu(x, 1)),
        *(x.softmax(1), x.log_softmax(-1)),
    ],
    "binary": lambda x: [
        getattr(x + 0, name + end)(x[:, :1].abs() + 0.3)
        for name in BINARY.split()
        for end in ("", "_")
    ],
    "bounds": lambda x: [
        *(x.clamp(-0.5, 0.5), x.clamp_min(0.1), x.clamp_max(0.1), (x + 0).clamp_(max=1)),
        *((x + 0).clamp_min_(0), (x + 0).clamp_max_(0), x.maximum(x[:, :1]), x.minimum(-x)),
        *(x.lerp(x * x, 0.3), (x + 0).lerp_(-x, x), x.pow(2), x.abs().pow_(0.7), 2**x),
        *(torch.where(x > 0, x, x * 3), x.add(x, alpha=2), 1 - x),
    ],
    "reductions": lambda x: [
        *(x.mean(), x.mean((2, 3), True), x.sum(1), x.prod(3), x.cumsum(2), x.max(), x.min()),
        *(x.max(1), x.min(2, True), x.norm(dim=1), x.norm(1), x.sort(2, True), x.topk(2)),
        *(x.var(1), x.std((2, 3)), x.argmax(1), x.amax((1, 2))),
    ],
    "shapes": lambda x: [
        *(x.flatten(1), x.view(x.size(0), -1, int(x.size(3))), x.reshape(4, -1).t(), x.flip(1, 3)),
        *(x.permute(0, 2, 3, 1).contiguous(), x.transpose(1, 2), x.squeeze(), x.unsqueeze(2)),
        *(x.view_as(x.flatten()), x.detach().clone(), x.repeat(2, 1, 1, 2), x.unfold(2, 3, 2)),
        *(x[:, :1].expand(-1, 3, -1, -1), x[:, :1].expand_as(x), x.roll(1, 2)),
        *(F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2), in_place_shapes(x)),
    ],
    "parts": lambda x: [
        *(x.chunk(2, 1), x.split(4, 2), x.split([1, 3], 1), x.narrow(3, 1, 2), x.select(1, -1)),
        *(x[..., ::2, 1:], x[:, PLACES], x[:, PLACES, PLACES], torch.cat([x, -x], 2)),
        *(torch.stack([x, -x], -1), x.gather(3, x.argsort(3))),
    ],
    "writes": written_through_views,
    "creation": lambda x: [
        *(x + torch.arange(x.size(3)), x + torch.ones(5), x * torch.ones_like(x)),
        *(x + torch.zeros(5), x + torch.zeros_like(x), x + x.new_zeros(5), x * x.new_full((5,), 2)),
        *(torch.meshgrid(x[0, 0, 0], x[0, 1, :, 0], indexing="ij"), (x * 3).to(torch.int32)),
        *((x > 0).type_as(x), F.embedding(x.argmax(1), noise(4, 3))),
    ],
    "pads": lambda x: [
        *(
            F.pad(x, (1, 2, 0, 1), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        *(F.pad(x[0], (2, 1), "reflect"), F.pad(x, (1, -1), value=2)),
    ],
    "pools": lambda x: [
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool1d(x[0], 2)),
        *(F.max_pool2d(x, 2, return_indices=True), F.max_pool1d(x[0], 2, return_indices=True)),
        *(F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
        *(F.avg_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, 2, divisor_override=3)),
        *(F.avg_pool1d(x[0], 2), F.avg_pool3d(x[None], 2)),
        *(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 5), (4, 2))),
        *(F.adaptive_max_pool2d(x, size) for size in (1, (4, 3))),
        *(F.adaptive_avg_pool1d(x[0], 2), F.adaptive_max_pool1d(x[0], 3)),
    ],
    "resizing": lambda x: [
        *(F.interpolate(x, scale_factor=2), F.interpolate(x, (7, 9)), *sampled(x)),
        *(F.interpolate(x, (9, 8), mode="bilinear", align_corners=flag) for flag in (False, True)),
        F.interpolate(x, scale_factor=1.5, mode="bicubic"),
    ],
    "products": lambda x: [
        *(x @ x.transpose(2, 3), x[0].bmm(x[0].mT), x[0, 0].mm(noise(5, 2))),
        *(
            torch.addmm(noise(2), x[0, 0], noise(5, 2), beta=2),
            torch.einsum("bchw,bdhw->bcd", x, x),
        ),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ],
    "convolutions": (
        each,
        nn.Conv2d(4, 6, 3, 2, 1, groups=2),
        nn.Conv2d(4, 2, (2, 3), padding="same", dilation=2),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)),
    ),
    "norms": (
        each,
        *(statistics(nn.BatchNorm2d(4)), nn.InstanceNorm2d(4, affine=True), nn.GroupNorm(2, 4)),
        *(nn.LayerNorm([6, 5]), nn.RMSNorm(5), nn.LocalResponseNorm(3)),
    ),
    "dropouts": (each, nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout(), nn.Dropout(inplace=True)),
    "sequences": (
        lambda x, *layers: each(x[0], *layers),
        nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True),
        *(nn.GRU(5, 3), nn.RNN(5, 2), nn.Conv1d(6, 2, 3)),
    ),
    "attention": (
        lambda x, attention, encoder: [attention(*[x[0].mT] * 3), encoder(x[0].mT)],
        nn.MultiheadAttention(6, 2, batch_first=True),
        nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gives_torchs_answers(name):
    case = CASES[name]
    module, x = Function(*case) if isinstance(case, tuple) else Function(case), noise(1, 4, 6, 5)
    assert_torchs_answers(imported(module, x), module, x, tolerance=2e-5)
