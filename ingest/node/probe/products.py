"""Matrix products that leave a healthy device no room to round.

Each term of a dot product is a whole number times one power of two, and their absolute values add up to at
most 2 ** `sum_bits`. So every partial sum is exact, in any order, however it is split, rounded or cut off.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from gpuledger.ingest.node.child import Message
from gpuledger.ingest.node.probe.device import Device, Tensor, expect, speed

# The CPU multiplies this many rows and columns. The device gets them many times over, signed and scaled.
_DISTINCT = 61
# Of a row or a column. Both at once keep FP16's results under 65,504.
_SCALES = (-4, -2, -1, -0.5, -0.25, 0.25, 0.5, 1, 2, 4)
_TIMED_SECONDS = 0.2
_UNSUPPORTED = re.compile(r"not[ _](supported|implemented)|only supported", re.IGNORECASE)


class Precision(NamedTuple):
    name: str
    dtype: str
    # The significant bits that an operand may have, and those that every sum on the way is sure to keep.
    operand_bits: int
    sum_bits: int
    # The wider types are slower, FP64 up to 64 times.
    side_divisor: int
    least_capability: tuple[int, int]


PRECISIONS = (
    # Partial sums may be rounded to the operands' type: by split-K reductions, or by FP16 accumulation.
    Precision("bf16", "bfloat16", 8, 8, 1, (8, 0)),
    Precision("fp16", "float16", 11, 11, 1, (0, 0)),
    # The tensor cores of Ada and Hopper keep only 13 bits of an FP8 sum's fraction.
    Precision("fp8", "float8_e4m3fn", 4, 11, 1, (8, 9)),
    Precision("tf32", "float32", 11, 22, 2, (8, 0)),
    # TF32's limits, so that it stays exact if a library's setting forces TF32.
    Precision("fp32", "float32", 11, 22, 2, (0, 0)),
    Precision("fp64", "float64", 24, 48, 4, (0, 0)),
)


def offered(device: Device) -> list[Precision]:
    if not device.is_gpu:
        return [each for each in PRECISIONS if each.name not in ("fp8", "tf32")]
    return [
        each
        for each in PRECISIONS
        # Before 2.5 the FP8 product has another signature.
        if device.capability >= each.least_capability and (each.name != "fp8" or torch.__version__ >= "2.5")
    ]


def check(device: Device, precision: Precision) -> Iterator[Message]:
    side, dtype = device.side // precision.side_divisor, getattr(torch, precision.dtype)
    torch.set_float32_matmul_precision("high" if precision.name == "tf32" else "highest")
    one = torch.ones((), device=device.place)

    def multiply(rows: Tensor, columns: Tensor) -> Tensor:
        if precision.name == "fp8":
            return torch._scaled_mm(rows, columns.t(), scale_a=one, scale_b=one, out_dtype=torch.float32)
        return torch.matmul(rows, columns.t())

    for rows, columns, expected in exact_cases(precision, side, device.place):
        try:
            got = multiply(rows.to(dtype), columns.to(dtype))
        except RuntimeError as error:
            # cuBLAS has FP8 kernels for only some pairs of GPU and version.
            if precision.name == "fp8" and _UNSUPPORTED.search(str(error)):
                return
            raise
        expect(got, expected.to(got.dtype), "an exact product")
    # Dense random operands draw full power and use every bit. Their product is not known, but must repeat.
    rows, columns = (torch.randn(side, side, device=device.place).to(dtype) for _ in range(2))
    first = multiply(rows, columns)
    seconds = device.seconds_for(
        lambda: multiply(rows, columns), lambda got: expect(got, first, "a repeated product"), _TIMED_SECONDS
    )
    yield speed(2 * side**3 / 1e12, seconds, "TFLOP/s")


def exact_cases(precision: Precision, side: int, place: str) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Rows, columns and their product: with the most terms, each operand at its widest, and both wide."""
    wide, both = precision.operand_bits, min(precision.operand_bits, precision.sum_bits // 2)
    carrier = torch.float64 if precision.name == "fp64" else torch.float32
    for row_bits, column_bits in ((0, 0), (wide, 0), (0, wide), (both, both)):
        terms = min(side, 2 ** (precision.sum_bits - row_bits - column_bits))
        is_term = (torch.randperm(side) + torch.randint(side, (_DISTINCT, 1))) % side < terms
        rows, columns = _whole_numbers(row_bits, side), _whole_numbers(column_bits, side) * is_term
        known = torch.mm(rows, columns.t())
        rows, columns, known = (each.to(place, carrier) for each in (rows, columns, known))
        (row, row_scale), (column, column_scale) = (_draw(side, place, carrier) for _ in range(2))
        yield (
            rows[row] * row_scale,
            columns[column] * column_scale,
            known[row][:, column] * row_scale * column_scale.t(),
        )


def _whole_numbers(bits: int, side: int) -> Tensor:
    """Of either sign, from 1 to 2 ** bits."""
    shape = (_DISTINCT, side)
    return (torch.randint(1, 2**bits + 1, shape) * (2 * torch.randint(2, shape) - 1)).double()


def _draw(side: int, place: str, dtype: Any) -> tuple[Tensor, Tensor]:
    """For each row of an operand, which distinct row it is, and its scale."""
    scales = torch.tensor(_SCALES)[torch.randint(len(_SCALES), (side, 1))]
    return torch.randint(_DISTINCT, (side,)).to(place), scales.to(place, dtype)
