"""Checks that the named C++ files include only what their folder may. Run from the root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The parts of the engine that need no back end.
PLAIN_TYPES = (
    "engine/base/",
    "engine/gguf/",
    "engine/quant/",
    "engine/ops/",
    "engine/model/",
    "engine/sampling/",
)
PROTO = ("proto/", "shoal/v1/")
MAY_INCLUDE = {
    "engine": ("engine/",),
    "proto": (*PROTO, *PLAIN_TYPES),
    "worker": ("worker/", "engine/", *PROTO),
    "coordinator": ("coordinator/", *PROTO, *PLAIN_TYPES),
    "cli": ("cli/", "coordinator/", "worker/", "engine/", *PROTO),
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')
GPU_HEADER = re.compile(r"cuda.*|hip/.*")
# Libraries keep their headers in folders, but for those named here.
SYSTEM_HEADER = re.compile(r"(?!pcre2|utf8proc|xxhash)((sys|linux|asm)/)?\w+(\.h)?")


def is_allowed(file: str, header: str, angled: bool) -> bool:
    folder = file.partition("/")[0]
    if folder not in MAY_INCLUDE:
        return True
    if not angled or header.partition("/")[0] in MAY_INCLUDE:
        return header.startswith(MAY_INCLUDE[folder]) and ".." not in header
    if GPU_HEADER.fullmatch(header):
        return file.startswith("engine/backend/gpu/")
    return folder != "engine" or bool(SYSTEM_HEADER.fullmatch(header))


def violations(file: str) -> Iterator[str]:
    for number, line in enumerate(Path(file).read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and not is_allowed(file, include[2], angled=include[1] == "<"):
            yield f"{file}:{number}: this folder may not include {include[2]}"


if __name__ == "__main__":
    sys.exit("\n".join(line for file in sys.argv[1:] for line in violations(file)) or None)
