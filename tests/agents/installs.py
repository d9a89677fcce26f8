"""The pinned clients, each in a folder of its own under build/agents.

They are large, so `./run test` fetches them only in CI, and otherwise uses those that are there.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.e2e.harness import ROOT
from tests.required import require

FOLDER = ROOT / "build" / "agents"
PIP = [sys.executable, "-m", "pip"]


def unpack_wheel(pin, folder):
    """For a wheel that carries a native program, which needs none of its Python dependencies."""
    subprocess.run([*PIP, "install", "--quiet", "--no-deps", "--target", folder, pin], check=True)


def make_venv(pin, folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install = ["--python", folder / "bin/python", "install", "--quiet", "--no-compile", pin]
    subprocess.run([*PIP, *install], check=True)


def make_conda_environment(pin, folder):
    require(shutil.which("micromamba"), f"micromamba, to install {pin}")
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", folder, pin], check=True)


@dataclass(frozen=True)
class Package:
    pin: str
    install: Callable
    program: str

    def program_path(self, asked_for=False):
        """Installs it, or skips the test, if it is not there."""
        folder = FOLDER / re.sub(r"[^\w.]+", "-", self.pin)
        finished = folder / "installed"
        if not finished.exists():
            if not (asked_for or os.environ.get("CI") == "true"):
                pytest.skip(f"{self.pin} is not installed; `./run test agents` fetches it")
            shutil.rmtree(folder, ignore_errors=True)
            self.install(self.pin, folder)
            finished.touch()
        return folder / self.program


CODEX = Package("openai-codex-cli-bin==0.173.0", unpack_wheel, "codex_cli_bin/bin/codex")
# This release carries Claude Code 2.1.358.
CLAUDE_CODE = Package("claude-agent-sdk==0.2.205", unpack_wheel, "claude_agent_sdk/_bundled/claude")
HERMES = Package("hermes-agent==0.19.0", make_venv, "bin/hermes")
CRUSH = Package("crush==0.46.1", make_conda_environment, "bin/crush")
AIDER = Package("aider-chat==0.86.2", make_venv, "bin/aider")
LLM = Package("llm==0.36", make_venv, "bin/llm")
OPEN_WEBUI = Package("open-webui==0.12.4", make_venv, "bin/open-webui")
