"""Exact convolutions with fewer multiplications, for processors that are bound by them.

Both take (batch, time, channels) in float32, without padding, and weights transformed once.
"""

import torch
from torch import Tensor
from torch.nn import functional

# Toom-Cook: six products give five outputs of a two-tap filter.
_POWERS = torch.linalg.vander(torch.tensor([0, 1, -1, 0.5, -0.5, 2], dtype=torch.float64))
_PRODUCTS, _OUTPUTS = 6, 5
_OF_INPUTS = torch.linalg.inv(_POWERS).T.float().contiguous()
_OF_TAPS = _POWERS[:, :2].float()
_OF_PRODUCTS = _POWERS[:, :_OUTPUTS].T.float().contiguous()


def halving_weights(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3) to a matrix for each product of the outer taps, then the middle tap."""
    taps = weight.permute(2, 1, 0)
    return torch.cat([torch.tensordot(_OF_TAPS, taps[::2], 1), taps[1:2]])


def halving(x: Tensor, weights: Tensor) -> Tensor:
    """A kernel of 3 at stride 2, for 11/15 of the work. The batch is one clip."""
    rows, length = x[0].contiguous(), (x.shape[1] - 1) // 2
    even, odd = rows[::2], rows[1 : 2 * length : 2]
    whole, groups = length // _OUTPUTS, -(-length // _OUTPUTS)
    inputs = rows.new_empty(groups, _PRODUCTS, rows.shape[1])
    windows = even.unfold(0, _PRODUCTS, _OUTPUTS).mT
    torch.bmm(_OF_INPUTS.expand(whole, -1, -1), windows, out=inputs[:whole])
    rest = even[whole * _OUTPUTS :]
    inputs[whole:] = _OF_INPUTS[:, : len(rest)] @ rest
    products = inputs.transpose(0, 1) @ weights[:-1]
    y = torch.bmm(_OF_PRODUCTS.expand(groups, -1, -1), products.transpose(0, 1))
    return y.flatten(0, 1)[:length].addmm_(odd, weights[-1])[None]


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
