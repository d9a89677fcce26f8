"""Print codebooks.h, the tables that are part of GGUF's weight formats.

    python engine/quant/blocks/codebooks.py > engine/quant/blocks/codebooks.h

The numbers are read from the `gguf` Python package.
"""

import textwrap
from collections.abc import Iterable
from typing import Any

from gguf import quants

HEAD = """\
// Written by codebooks.py from the `gguf` Python package (MIT licence, Georgi Gerganov and the ggml
// authors). An entry of a grid is the magnitudes of neighbouring values, a byte each, lowest first.
// In kIq1Grid it is eight values of -1, 0 or 1, each plus one: four low nibbles, then four high.
#pragma once

#include <cstdint>

namespace shoal {
// clang-format off
"""
TAIL = """\
// clang-format on
}  // namespace shoal"""


def table(element: str, name: str, numbers: Iterable[str]) -> str:
    entries = list(numbers)
    lines = textwrap.fill(", ".join(entries), 100, initial_indent="  ", subsequent_indent="  ")
    return f"inline constexpr {element} {name}[{len(entries)}] = {{\n{lines}}};\n"


def byte_rows(name: str, entries: Any) -> str:
    numbers = ("0x" + entry[::-1].tobytes().hex() for entry in entries)
    return table(f"uint{8 * entries.shape[1]}_t", name, numbers)


def grid(name: str, codec: Any) -> str:
    codec.init_grid()
    return byte_rows(name, codec.grid.reshape(codec.grid_shape).astype("uint8"))


def ternary_grid(name: str, codec: Any) -> str:
    codec.init_grid()
    levels = (codec.grid.reshape(codec.grid_shape) + 1).astype("uint8")
    return byte_rows(name, levels[:, :4] | levels[:, 4:] << 4)


if __name__ == "__main__":
    print(
        HEAD,
        table("int8_t", "kIq4Levels", map(str, quants.IQ4_NL.kvalues)),
        table("int8_t", "kMxfp4Levels", map(str, quants.MXFP4.kvalues)),
        grid("kIq3SGrid", quants.IQ3_S),
        grid("kIq3XxsGrid", quants.IQ3_XXS),
        grid("kIq2SGrid", quants.IQ2_S),
        grid("kIq2XsGrid", quants.IQ2_XS),
        grid("kIq2XxsGrid", quants.IQ2_XXS),
        ternary_grid("kIq1Grid", quants.IQ1_S),
        TAIL,
        sep="\n",
    )
