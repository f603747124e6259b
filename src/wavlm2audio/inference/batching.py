"""Runs chunks of any lengths through a network, in padded batches that threads share."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wavlm2audio.inference.chunks import Block
from wavlm2audio.inference.runtime import Runtime

Network = Callable[[Tensor, Tensor | None], Tensor]  # From a batch and its lengths.


class Batcher:
    """Chunks that arrive while the device is busy, from any file, make up its next batch."""

    def __init__(self, network: Network, output_length: Callable[[int], int], runtime: Runtime):
        self.network, self.output_length, self.runtime = network, output_length, runtime
        self._waiting: deque[tuple[Block, Future[Block]]] = deque()
        self._device = threading.Lock()

    def map(self, chunks: Iterable[Block]) -> Iterator[Block]:
        size, remaining = self.runtime.batch_size, iter(chunks)
        while own := list(itertools.islice(remaining, size)):
            yield from self._shared(own) if size > 1 else self._run(own)

    def _shared(self, chunks: Sequence[Block]) -> list[Block]:
        results: list[Future[Block]] = [Future() for _ in chunks]
        self._waiting.extend(zip(chunks, results, strict=True))
        while not results[-1].done():
            with self._device:
                if not results[-1].done():
                    self._run_waiting()
        return [result.result() for result in results]

    def _run_waiting(self) -> None:
        count = min(self.runtime.batch_size, len(self._waiting))
        chunks, results = zip(*(self._waiting.popleft() for _ in range(count)), strict=True)
        try:
            for result, output in zip(results, self._run(chunks), strict=True):
                result.set_result(output)
        except BaseException as error:  # Raised in each thread that waits for this batch.
            for result in results:
                result.set_exception(error)

    def _run(self, chunks: Sequence[Block]) -> list[Block]:
        sizes, device = list(map(len, chunks)), self.runtime.device
        lengths = torch.tensor(sizes, device=device) if len(set(sizes)) > 1 else None
        batch = pad_sequence(list(map(torch.tensor, chunks)), batch_first=True).to(device)
        with torch.inference_mode(), self.runtime.autocast():
            made = self.network(batch, lengths).cpu().numpy()
        return [row[: self.output_length(size)] for row, size in zip(made, sizes, strict=True)]
