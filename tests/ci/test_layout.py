import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check_layout.py"


def complaints(root, folder, header):
    (root / folder).mkdir(parents=True)
    (root / folder / "a.cc").write_text(f"#include {header}\n")
    command = [sys.executable, CHECK, f"{folder}/a.cc"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert result.returncode == bool(result.stderr)
    return result.stderr


@pytest.mark.parametrize(
    ("folder", "allowed", "refused"),
    [
        ("engine/ops", "engine/quant", "engine/gguf"),
        ("engine/model/families", "engine/model/blocks", "engine/backend"),
        ("engine/model/blocks", "engine/ops", "engine/runtime/blocks"),
        ("engine/backend", "engine/ops", "engine/model"),
        ("engine/backend/cpu/kernels", "engine/backend", "engine/backend/gpu"),
        ("engine/runtime/blocks", "engine/model/blocks", "engine/check"),
        ("proto/transport", "shoal/v1", "proto/wire"),
        ("proto/wire", "engine/model", "engine/runtime"),
        ("worker", "engine/runtime", "coordinator/hub"),
        ("worker", "worker/weights", "worker/../coordinator/hub"),
        ("coordinator/cluster", "engine/model", "engine/runtime"),
        ("coordinator/cluster", "engine/ops", "engine/backend"),
        ("coordinator/planner", "engine/model", "engine/model/blocks"),
        ("coordinator/scheduler", "engine/model", "engine/model/blocks"),
        ("coordinator/text", "engine/base", "coordinator/text/jinja"),
        ("coordinator/text/dialects", "coordinator/text/calls", "coordinator/text/tokenizer"),
        ("coordinator/gateway/http", "proto/transport", "coordinator/gateway/api"),
        ("coordinator/gateway/api/openai", "coordinator/text/chat", "coordinator/gateway"),
        ("coordinator/gateway/telemetry", "coordinator/cluster", "cli/terminal"),
        ("cli/flags", "cli/terminal", "cli/commands"),
    ],
)
def test_a_room_includes_only_those_below_it(tmp_path, folder, allowed, refused):
    assert complaints(tmp_path / "good", folder, f'"{allowed}/b.h"') == ""
    assert f"may not include {refused}" in complaints(tmp_path / "bad", folder, f'"{refused}/b.h"')


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("worker", "<coordinator/hub/hub.h>", False),
        ("worker", "<spdlog/spdlog.h>", True),
        ("engine/base", "<sys/mman.h>", True),
        ("engine/base", "<spdlog/spdlog.h>", False),
        ("engine/runtime", "<cuda_runtime.h>", False),
        ("engine/backend/gpu", "<cuda_runtime.h>", True),
    ],
)
def test_libraries_stay_where_they_belong(tmp_path, folder, header, allowed):
    assert ("may not include" not in complaints(tmp_path, folder, header)) == allowed


@pytest.mark.parametrize("folder", ["engine", "coordinator/annex"])
def test_every_file_is_in_a_room(tmp_path, folder):
    assert "in no room" in complaints(tmp_path, folder, "<vector>")
