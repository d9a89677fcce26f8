import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check_layout.py"


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("worker/a.cc", '"engine/runtime/shard.h"', True),
        ("worker/a.cc", '"coordinator/hub/hub.h"', False),
        ("worker/a.cc", "<coordinator/hub/hub.h>", False),
        ("worker/a.cc", '"worker/../coordinator/hub/hub.h"', False),
        ("coordinator/a.cc", '"engine/gguf/file.h"', True),
        ("coordinator/a.cc", '"engine/runtime/shard.h"', False),
        ("engine/a.cc", "<sys/mman.h>", True),
        ("engine/a.cc", "<spdlog/spdlog.h>", False),
        ("engine/a.cc", "<cuda_runtime.h>", False),
        ("engine/backend/gpu/a.cc", "<cuda_runtime.h>", True),
    ],
)
def test_includes_follow_the_layout(tmp_path, file, header, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    result = subprocess.run([sys.executable, CHECK, file], cwd=tmp_path, capture_output=True)
    assert (result.returncode, b"may not include" in result.stderr) == (not allowed, not allowed)
