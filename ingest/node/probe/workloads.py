"""The checks other than matrix products. Each yields its speeds, or raises WrongResult."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import permutations

import torch
import torch.cuda.nccl

from gpuledger.ingest.node.child import Message
from gpuledger.ingest.node.probe.device import Device, Tensor, expect, speed

_TIMED_SECONDS = 0.2
# Far more than any GPU's cache, so that the memory itself answers.
_LARGEST_BLOCK_BYTES = 1024**3
_SPARE_BLOCKS = 3


def _words(device: Device, parts: int) -> Tensor:
    """Random 64-bit words, in one of a block's `parts`."""
    count = min(_LARGEST_BLOCK_BYTES, device.total_bytes // 32) // parts // 8
    return torch.empty(count, dtype=torch.int64, device=device.place).random_(-(2**63), None)


def memory(device: Device, share: float) -> Iterator[Message]:
    """Every bit holds a 0 and a 1, and all is written before any is read, so that a wrong address shows."""
    room = device.free_bytes() * share
    words = _words(device, 1)
    size = 8 * len(words)
    blocks = [torch.empty_like(words) for _ in range(max(2, int(room // size) - _SPARE_BLOCKS))]
    keys = torch.randint(2**62, (len(blocks),)).tolist()
    for pattern in (keys, [~key for key in keys]):
        for block, key in zip(blocks, pattern):
            torch.bitwise_xor(words, key, out=block)
        for block, key in zip(blocks, pattern):
            expect(block ^ key, words, "a memory pattern")
    seconds = device.seconds_for(
        lambda: blocks[0].copy_(words), partial(expect, expected=words, what="a copy"), _TIMED_SECONDS / 2
    )
    yield speed(2 * size / 1e9, seconds, "GB/s")


def host_copy(device: Device) -> Iterator[Message]:
    """To the GPU and back, through pinned memory."""
    words = _words(device, 8)
    there, back = torch.empty_like(words), torch.empty(len(words), dtype=torch.int64, pin_memory=True)
    back.copy_(words)
    verify = partial(expect, expected=words, what="a copy to the host and back")
    seconds = device.seconds_for(lambda: there.copy_(back, non_blocking=True), verify, _TIMED_SECONDS)
    yield speed(8 * len(words) / 1e9, seconds, "GB/s")


def transformer(device: Device) -> Iterator[Message]:
    """Attention, normalisation and activation use units that products leave idle."""
    width, tokens = device.side // 8, device.side // 16
    dtype = torch.float16 if device.is_gpu else torch.float32
    layer = partial(
        torch.nn.TransformerEncoderLayer, width, max(1, width // 64), 4 * width, 0.0, "gelu", batch_first=True
    )
    model = torch.nn.Sequential(layer(), layer()).to(device.place, dtype).eval()
    batch = torch.randn(32, tokens, width, device=device.place).to(dtype)
    # The first pass may still be choosing its kernels.
    model(batch)
    verify = partial(expect, expected=model(batch), what="a repeated pass")
    yield speed(32 * tokens, device.seconds_for(lambda: model(batch), verify, _TIMED_SECONDS), "tokens/s")


def peer_copy(device: Device) -> Iterator[Message]:
    """A wrong copy has two ends, so it is the host's. Each GPU's speed is that to its best peer."""
    words = _words(device, 8)
    copies = [words.to(place, copy=True) for place in device.places]
    for gpu, copy in zip(device.gpus[1:], copies[1:]):
        expect(copy.cpu(), words.cpu(), f"a copy from GPU {device.gpus[0]} to GPU {gpu}")
    best: dict[int, float] = {}
    for source, target in permutations(range(len(copies)), 2):
        what = f"a copy from GPU {device.gpus[source]} to GPU {device.gpus[target]}"
        send = partial(torch.zeros_like(copies[target]).copy_, copies[source])
        seconds = device.seconds_for(send, partial(expect, expected=copies[target], what=what), 0)
        best[source] = min(seconds, best.get(source, seconds))
    for place, seconds in best.items():
        yield speed(8 * len(words) / 1e9, seconds, "GB/s") | {"place": place}
    yield {}


def all_reduce(device: Device) -> Iterator[Message]:
    """Whole numbers, whose sum is the same in any order. The speed is the bus bandwidth of nccl-tests."""
    count = len(device.places)
    numbers = (_words(device, 2) & 0xFF).float()
    parts = [(numbers * (rank + 1)).to(place) for rank, place in enumerate(device.places)]
    totals = [(numbers * (count * (count + 1) // 2)).to(place) for place in device.places]
    sums = [torch.empty_like(part) for part in parts]

    def reduce() -> None:
        torch.cuda.nccl.all_reduce(parts, sums)

    def verify(_: None) -> None:
        for gpu, got, total in zip(device.gpus, sums, totals):
            expect(got, total, f"the sum on GPU {gpu}")

    # The first call sets up the connections.
    reduce()
    seconds = device.seconds_for(reduce, verify, _TIMED_SECONDS)
    yield speed(4 * len(numbers) * 2 * (count - 1) / count / 1e9, seconds, f"GB/s among {count}")
