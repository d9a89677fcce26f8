"""Write what the `gguf` package makes of made-up blocks or values, for the engine to match.

    python -m tests.models.codec_cases decode Q4_K FOLDER

FOLDER gets the files `blocks` and `values`, one of them made from the other.
"""

import sys
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, quants
from gguf import GGMLQuantizationType as Type

from .weights import Bytes, Floats, random_bytes, random_floats

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16)


def blocks_to_decode(kind: Type) -> Bytes:
    """Any bits at all, so the scales include subnormals, infinities and NaNs."""
    block_bytes = GGML_QUANT_SIZES[kind][1]
    if block_bytes == 2:
        return EVERY_HALF.view(np.uint8)
    return random_bytes(kind.name, 512 * block_bytes)


def values_to_encode(kind: Type) -> Floats:
    spread = [random_floats(str(power), (1024,), 2.0**power) for power in range(-30, 18)]
    if kind == Type.Q8_0:
        # With 127 in a block its scale is one, so halves are ties.
        ties = np.arange(-124, 124, dtype=np.float32).reshape(-1, 31) + np.float32(0.5)
        return np.concatenate(
            [*spread, np.insert(ties, 0, 127, axis=1).ravel(), np.zeros(32, np.float32)]
        )
    halves = EVERY_HALF[:0x7C00].view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / np.float32(2)
    near_ties = [np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))]
    overflow = np.array([65519.996, 65520, np.inf, -np.inf], np.float32)
    return np.concatenate([*spread, halves, -halves, ties, -ties, *near_ties, overflow])


def main() -> None:
    direction, kind, folder = sys.argv[1], Type[sys.argv[2]], Path(sys.argv[3])
    with np.errstate(all="ignore"):
        if direction == "decode":
            blocks = blocks_to_decode(kind)
            values = quants.dequantize(blocks, kind)
        else:
            values = values_to_encode(kind)
            blocks = quants.quantize(values, kind)
    blocks.tofile(folder / "blocks")
    values.tofile(folder / "values")


if __name__ == "__main__":
    main()
