"""Starts a decoder for new features where its donor stands, and not from noise.

The same speech goes through the donor's own encoder, and the new first layer is the linear map
that best gives what the donor's gave.
"""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from wavlm2audio.errors import InputError
from wavlm2audio.generators.spectral import SpectralGenerator
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.nn.regression import ridge
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import as_pair

log = logging.getLogger(__name__)

_NEGLIGIBLE = 0.02  # Of a layer's weight in the fusion. Deep layers are slow to reach.
_RIDGE = 0.02


@torch.no_grad()
def imitate(
    module: VocoderModule,
    donor: VocoderModule,
    pieces: Sequence[tuple[Tensor, Tensor]],
    runtime: Runtime,
) -> None:
    """`pieces` pairs the new states, as (layers, frames, width), with their audio."""
    ours, theirs, reads = module.generator, donor.to(runtime.device).generator, donor.config.encoder
    if not (isinstance(ours, SpectralGenerator) and isinstance(theirs, SpectralGenerator)):
        return
    if not (reads and pieces) or ours.shortcut or donor.codebook:
        return
    weights = donor.fusion.weights
    heavy = (weights > _NEGLIGIBLE).nonzero()[:, 0].tolist()
    try:
        source = EncoderSource.open(reads.name, reads.revision)
        encoder = source.load([reads.layers[index] for index in heavy], normalize=not reads.raw)
    except InputError as error:
        log.warning("The first layer starts from noise, which is slower. %s", error)
        return
    extractor, shares = (
        Extractor(encoder, runtime, donor.unmixer),
        weights[heavy] / weights[heavy].sum(),
    )
    inputs, wanted = [], []
    for states, audio in pieces:
        heard = extractor(as_pair(audio.numpy(), raw=encoder.raw)[0]).float()
        fused = donor.adapt(torch.einsum("l,ltw->tw", shares, heard)[None])[0]
        wanted.append(theirs.entry(theirs.whitened(fused - theirs.mean)))
        features = module.adapt(module.fuse(states[:, None].to(runtime.device)))[0]
        inputs.append(ours.whitened(features - ours.mean))
    weight, bias = ridge(torch.cat(inputs), torch.cat(wanted), _RIDGE)
    ours.entry.weight.copy_(weight)
    ours.entry.bias.copy_(bias)
