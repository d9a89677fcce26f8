"""How ./run installs packages, with stand-ins for Debian's tools."""

import os
import subprocess
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "run"
TOOLS = {
    "dpkg-query": "case $4 in have) echo installed;; removed) echo config-files;; *) exit 1;; esac",
    "apt-get": 'echo "$@"',
    "sudo": 'exec "$@"',
}


@pytest.mark.parametrize(
    ("packages", "calls"),
    [
        (["have"], []),
        (
            ["lack", "have", "removed"],
            ["-q update", "-q install --yes --no-install-recommends lack removed"],
        ),
    ],
)
def test_installs_only_what_is_missing(tmp_path, packages, calls):
    for name, script in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    output = subprocess.check_output(
        ["bash", "-c", 'source "$1"; install_packages "${@:2}"', "test", RUN, *packages],
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        stdin=subprocess.DEVNULL,
        text=True,
    )
    assert output.splitlines() == calls
