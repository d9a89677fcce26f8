"""Made-up weights that depend only on a tensor's name and shape.

They come from PCG64's raw stream, which numpy promises never to change, by arithmetic that
rounds alike everywhere. So committed expected values stay valid.
"""

import math
import zlib

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# Of each block type: where its scale lies, and the deviation of a weight when that scale is one.
_SCALES = {
    Type.Q8_0: (0, 73.9),
    Type.Q4_0: (0, 4.61),
    Type.Q4_K: (0, 36.5 * 4.61),
    Type.Q5_K: (0, 36.5 * 9.23),
    Type.Q6_K: (208, 73.9 * 18.5),
    Type.Q4_1: (0, 4.61),
    Type.Q5_0: (0, 9.23),
    Type.Q5_1: (0, 9.23),
    Type.Q2_K: (80, 8.8 * 1.12),
    Type.Q3_K: (108, 18.5 * 2.35),
    Type.IQ4_NL: (0, 67.6),
    Type.IQ4_XS: (0, 18.5 * 67.6),
    Type.IQ3_S: (0, 18.5 * 7.8),
    Type.IQ3_XXS: (0, 18.5 * 7.9),
    Type.IQ2_S: (0, 18.5 * 3.1),
    Type.IQ2_XS: (0, 18.5 * 3.1),
    Type.IQ2_XXS: (0, 18.5 * 2.9),
    Type.IQ1_M: (48, 9.22 * 0.78),
    Type.IQ1_S: (0, 9.22 * 0.78),
    Type.MXFP4: (0, 5.85),
}
# The minimum's scale, or the offset, as the multiple of the scale that centres the codes.
_SECOND_SCALES = {
    Type.Q4_1: -7.5,
    Type.Q5_1: -15.5,
    Type.Q2_K: 1.5,
    Type.Q4_K: 7.5,
    Type.Q5_K: 15.5,
}


def random_bytes(name: str, count: int) -> Bytes:
    words = np.random.PCG64(zlib.crc32(name.encode())).random_raw(count // 8 + 1)
    return words.view(np.uint8)[:count]


def random_floats(name: str, shape: tuple[int, ...], deviation: float, mean: float = 0) -> Floats:
    """Spread as a triangle, so never farther from the mean than 2.45 deviations."""
    draws = random_bytes(name, 4 * math.prod(shape)).view(np.uint16).astype(np.float32)
    step = np.float32(deviation * math.sqrt(6) / 65536)
    values: Floats = (draws[0::2] - draws[1::2]) * step + np.float32(mean)
    return values.reshape(shape)


def to_bfloat16(values: Floats) -> NDArray[np.uint16]:
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def random_encoded(name: str, shape: tuple[int, ...], deviation: float, kind: Type) -> Bytes:
    """Rows of the given type, with zero mean and about the given deviation."""
    if kind in _SCALES:
        return _random_blocks(name, math.prod(shape), deviation, kind).reshape(*shape[:-1], -1)
    values = random_floats(name, shape, deviation)
    if kind == Type.BF16:
        return to_bfloat16(values).view(np.uint8)
    return values.astype(np.float16 if kind == Type.F16 else np.float32).view(np.uint8)


def _random_blocks(name: str, values: int, deviation: float, kind: Type) -> Bytes:
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    count = values // block_values
    blocks = random_bytes(name, count * block_bytes).reshape(count, block_bytes)
    offset, unit_deviation = _SCALES[kind]
    scales = random_floats(name + ".scale", (count,), 0.2, 1) * np.float32(
        deviation / unit_deviation
    )
    if kind == Type.MXFP4:
        # The nearest power of two.
        blocks[:, offset] = np.frexp(scales * np.float32(0.5**0.5))[1] + 128
        return blocks
    if kind == Type.IQ1_M:
        # A nibble at the top of each of four words.
        bits = scales.astype(np.float16).view(np.uint16)
        for index, words in enumerate(blocks.view(np.uint16)[:, offset // 2 :].T):
            words[:] = (words & 0x0FFF) | (bits >> 4 * index << 12)
        return blocks
    if kind in (Type.Q8_0, Type.Q4_0, Type.Q5_0, Type.IQ4_NL):
        scales[1::2] *= -1  # the codes lean negative
    halves = blocks.view(np.float16)
    halves[:, offset // 2] = scales
    if kind in _SECOND_SCALES:
        halves[:, offset // 2 + 1] = scales * np.float32(_SECOND_SCALES[kind])
    # A sub-block's minimum is its scale but for the lowest bits, which centres its codes.
    if kind in (Type.Q4_K, Type.Q5_K):
        blocks[:, 8:12] = blocks[:, 4:8] ^ (blocks[:, 8:12] & 0x03)
        blocks[:, 12:16] = ((blocks[:, 12:16] & 0x0F) * 0x11) ^ (blocks[:, 12:16] & 0x30)
    elif kind == Type.Q2_K:
        blocks[:, :16] = ((blocks[:, :16] & 0x0F) * 0x11) ^ (blocks[:, :16] & 0x10)
    return blocks
