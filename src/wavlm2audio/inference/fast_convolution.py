"""Exact convolutions with fewer multiplications, for processors that are bound by them.

They take float32 with its channels last and no padding, and weights transformed once.
"""

import torch
from torch import Tensor
from torch.nn import functional

# Toom-Cook: six products give five outputs of a two-tap filter, or four of a three-tap one.
_PRODUCTS = 6
_POWERS = torch.linalg.vander(torch.tensor([0, 1, -1, 0.5, -0.5, 2], dtype=torch.float64))
_OF_INPUTS = torch.linalg.inv(_POWERS).T.float().contiguous()
_OF_PRODUCTS = _POWERS.T.float().contiguous()


def short_weights(weight: Tensor) -> Tensor:
    """(outputs, inputs, taps) to a matrix for each product."""
    return torch.einsum("tp,oit->pio", _OF_PRODUCTS[: weight.shape[2]], weight).contiguous()


def short(rows: Tensor, weights: Tensor, taps: int) -> Tensor:
    """A kernel of 2 or 3 over one clip's (time, channels), for 3/5 or half of the work."""
    length, outputs = len(rows) - taps + 1, _PRODUCTS - taps + 1
    whole, groups = length // outputs, -(-length // outputs)
    inputs = rows.new_empty(groups, _PRODUCTS, rows.shape[1])
    windows = rows.unfold(0, _PRODUCTS, outputs).mT
    torch.bmm(_OF_INPUTS.expand(whole, -1, -1), windows, out=inputs[:whole])
    rest = rows[whole * outputs :]
    inputs[whole:] = _OF_INPUTS[:, : len(rest)] @ rest
    products = inputs.transpose(0, 1) @ weights
    y = torch.bmm(_OF_PRODUCTS[:outputs].expand(groups, -1, -1), products.transpose(0, 1))
    return y.flatten(0, 1)[:length]


def halving_weights(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3) to the matrices of the outer taps, then the middle tap."""
    return torch.cat([short_weights(weight[..., ::2]), weight[None, ..., 1].mT])


def halving(rows: Tensor, weights: Tensor) -> Tensor:
    """A kernel of 3 at stride 2 over one clip's rows, for 11/15 of the work."""
    y = short(rows[::2], weights[:-1], 2)
    return y.addmm_(rows[1 : 2 * len(y) : 2], weights[-1])


def long_weights(weight: Tensor, groups: int) -> Tensor:
    """(outputs, inputs, kernel) to (bins, groups, inputs, outputs), over twice the kernel."""
    spectrum = torch.fft.rfft(weight.unflatten(0, (groups, -1)), 2 * weight.shape[2])
    transformed: Tensor = spectrum.permute(3, 0, 2, 1).contiguous().conj_physical_()
    return transformed


def long(x: Tensor, weights: Tensor) -> Tensor:
    """A long grouped kernel, by overlap-save."""
    bins, groups = weights.shape[:2]
    length = x.shape[1] - bins + 2
    blocks = functional.pad(x, (0, 0, 0, -length % bins)).unfold(1, 2 * (bins - 1), bins)
    spectra = torch.fft.rfft(blocks).flatten(0, 1).unflatten(1, (groups, -1))
    products = spectra.permute(3, 1, 0, 2).contiguous() @ weights
    y: Tensor = torch.fft.irfft(products.permute(2, 1, 3, 0).flatten(1, 2).contiguous())
    return y[..., :bins].mT.reshape(len(x), -1, y.shape[1])[:, :length]
