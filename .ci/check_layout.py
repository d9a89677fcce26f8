"""Checks that the named C++ files include only what their room may. Run from the root.

A room is a folder of the table below, with those folders inside it that are not rooms themselves.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

Rooms = dict[str, set[str]]


def stack(*rooms: str, on: set[str]) -> Rooms:
    """Rooms from the lowest up. Each may include those before it, and those that all stand on."""
    return {room: on | set(rooms[:height]) for height, room in enumerate(rooms)}


BASE = {"engine/base"}
OPERATIONS = BASE | {"engine/quant", "engine/ops"}
# What a model and a step are. None of it needs a back end, so the coordinator may use it.
DESCRIPTION = OPERATIONS | {"engine/gguf", "engine/sampling", "engine/model"}
BLOCKS = {"engine/model/blocks"}
BACKENDS = ("engine/backend/reference", "engine/backend/cpu", "engine/backend/gpu")
ENGINE = DESCRIPTION | BLOCKS | {"engine/backend", *BACKENDS, "engine/runtime", "engine/check"}

MESSAGES = {"proto/shoal"}
PROTO = MESSAGES | {"proto/transport", "proto/wire"}

# These see a model only as sums over its blocks, so a new kind of block changes none of them.
POLICY = stack(
    "coordinator/scheduler", "coordinator/planner", "coordinator/director", on=DESCRIPTION
)
CLUSTER = {*POLICY, "coordinator/cluster"}
TEXT = stack(
    "coordinator/text",
    "coordinator/text/jinja",
    "coordinator/text/calls",
    "coordinator/text/dialects",
    "coordinator/text/tokenizer",
    "coordinator/text/chat",
    on=BASE | {"engine/gguf"},
)
REQUESTS = DESCRIPTION | {*TEXT, "coordinator/grammar", "coordinator/scheduler"}
HTTP = {"coordinator/gateway/http"}
GATEWAY = stack(
    "coordinator/gateway/telemetry",
    "coordinator/gateway",
    on=REQUESTS | CLUSTER | HTTP | {"coordinator/gateway/api", "coordinator/gateway/page"},
)
MODEL_FILES = stack("coordinator/convert", "coordinator/hub", on=DESCRIPTION | BLOCKS | {*TEXT})

# What each room may include, beside itself.
LIBRARIES: Rooms = {
    **stack("engine/base", "engine/quant", "engine/gguf", "engine/sampling", on=set()),
    "engine/ops": OPERATIONS,
    "engine/model": OPERATIONS | BLOCKS | {"engine/gguf"},
    "engine/model/blocks": OPERATIONS | {"engine/gguf", "engine/model"},
    "engine/backend": OPERATIONS,
    **{backend: OPERATIONS | {"engine/backend"} for backend in BACKENDS},
    "engine/runtime": ENGINE - {"engine/check"},
    "engine/check": ENGINE,
    "proto/shoal": set(),
    "proto/transport": BASE | MESSAGES,
    "proto/wire": DESCRIPTION | BLOCKS | MESSAGES,
    "worker": ENGINE | PROTO,
    **POLICY,
    "coordinator/cluster": DESCRIPTION | BLOCKS | PROTO | CLUSTER,
    **TEXT,
    "coordinator/grammar": REQUESTS,
    "coordinator/quality": DESCRIPTION | {"coordinator/scheduler"},
    **MODEL_FILES,
    # It alone runs layers outside a worker, since its models are too large for any plan.
    "coordinator/fit": ENGINE | {"coordinator/convert", "coordinator/quality", "proto/wire"},
    "coordinator/gateway/http": BASE | {"proto/transport"},
    "coordinator/gateway/page": BASE | HTTP,
    "coordinator/gateway/api": REQUESTS | HTTP,
    **GATEWAY,
}
MAY_INCLUDE = LIBRARIES | stack(
    "cli/terminal", "cli/process", "cli/flags", "cli/client", "cli/commands", "cli", on={*LIBRARIES}
)
TOP_FOLDERS = {room.partition("/")[0] for room in MAY_INCLUDE}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')
GPU_HEADER = re.compile(r"cuda.*|hip/.*")
# Libraries keep their headers in folders, but for those named here.
SYSTEM_HEADER = re.compile(r"(?!pcre2|utf8proc|xxhash)((sys|linux|asm)/)?\w+(\.h)?")


def room_of(path: str) -> str | None:
    folders = map(str, PurePosixPath(path).parents)
    return next((folder for folder in folders if folder in MAY_INCLUDE), None)


def is_allowed(room: str, header: str, angled: bool) -> bool:
    # Generated headers are included by their path from proto/.
    path = f"proto/{header}" if header.startswith("shoal/") else header
    if not angled or path.partition("/")[0] in TOP_FOLDERS:
        return room_of(path) in {room, *MAY_INCLUDE[room]} and ".." not in path
    if GPU_HEADER.fullmatch(header):
        return room == "engine/backend/gpu"
    return room not in ENGINE or bool(SYSTEM_HEADER.fullmatch(header))


def violations(file: str) -> Iterator[str]:
    if file.partition("/")[0] not in TOP_FOLDERS:
        return
    room = room_of(file)
    if room is None:
        yield f"{file}: this is in no room of .ci/check_layout.py"
        return
    for number, line in enumerate(Path(file).read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and not is_allowed(room, include[2], angled=include[1] == "<"):
            yield f"{file}:{number}: {room}/ may not include {include[2]}"


if __name__ == "__main__":
    sys.exit("\n".join(line for file in sys.argv[1:] for line in violations(file)) or None)
