import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check_classes.py"


def within(namespace, code):
    return f"namespace {namespace}{' ' if namespace else ''}{{\n{code}\n}}  // namespace\n"


@pytest.mark.parametrize(
    ("other", "is_spread"),
    [
        (within("shoal", "void Pool::give(int id) {}"), True),
        (within("shoal", "Pool::~Pool() = default;"), True),
        (within("shoal", "const std::vector<int>& Pool::ids() const {}"), True),
        (within("shoal", "bool Pool::operator==(const Pool&) const {}"), True),
        (within("shoal", within("", "int spare;") + "void Pool::give(int id) {}"), True),
        (within("shoal", "int Pool::take() { return 0; }"), False),
        (within("shoal", "void Queue::give(int id) {\n  Pool::reset();\n}"), False),
        (within("shoal", "const int kSize = Pool::size();"), False),
        (within("shoal", "Pool::Id first_id() {}"), False),
        (within("shoal::jinja", "void Pool::give(int id) {}"), False),
        (within("shoal", within("", "void Pool::give(int id) {}")), False),
    ],
)
def test_a_class_has_one_source(tmp_path, other, is_spread):
    (tmp_path / "worker").mkdir()
    (tmp_path / "worker/pool.cc").write_text(within("shoal", "int Pool::take() {}"))
    (tmp_path / "worker/other.cc").write_text(other)
    command = [sys.executable, CHECK, "worker/other.cc"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    complaint = "shoal::Pool is spread over worker/other.cc, worker/pool.cc\n"
    assert (result.returncode, result.stderr) == ((1, complaint) if is_spread else (0, ""))
