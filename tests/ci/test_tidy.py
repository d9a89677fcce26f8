"""What .ci/tidy.py checks and what it spares, in a small project that is built as ours is."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.required import require

ROOT = Path(__file__).parents[2]
FILES = {
    ".gitignore": "/build/\n",
    "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.25)
        project(small LANGUAGES CXX)
        include({ROOT}/cmake/Settings.cmake)
        include_directories(${{PROJECT_SOURCE_DIR}})
        shoal_library(united SOURCES worker/first.cc worker/second.cc)
        add_library(alone tests/alone.cc)
        """,
    "worker/first.cc": "int first() { return 1; }\n",
    "worker/second.cc": '#include "worker/outer.h"\nint second() { return inner(); }\n',
    "worker/outer.h": '#include "worker/inner.h"\n',
    "worker/inner.h": "int inner();\n",
    "tests/alone.cc": "int alone() { return 3; }\n",
}
UNITED, ALONE = "worker/first.cc and 1 more", "tests/alone.cc"


class Project:
    def __init__(self, root, cache):
        self.root, self.cache = root, cache

    def append(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / name).open("a") as file:
            file.write(text)

    def git(self, *arguments):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *author, *arguments], cwd=self.root, check=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "Change")

    def tidy(self, *files, base=""):
        env = os.environ | {"XDG_CACHE_HOME": str(self.cache), "SHOAL_LINT_BASE": base}
        command = [sys.executable, ROOT / ".ci/tidy.py", *files]
        return subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)

    def units_checked(self, *files, base=""):
        result = self.tidy(*files, base=base)
        assert result.returncode == 0, result.stdout + result.stderr
        return set(re.findall(r"\d s  (.+)", result.stdout))


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    require(shutil.which("clang-tidy-22") and shutil.which("git"), "clang-tidy-22 and git")
    project = Project(tmp_path_factory.mktemp("project"), None)
    for name, text in {**FILES, ".clang-tidy": (ROOT / ".clang-tidy").read_text()}.items():
        project.append(name, text)
    subprocess.run(["cmake", "-B", "build", "-G", "Ninja"], cwd=project.root, check=True)
    project.git("init", "--quiet")
    project.commit()
    project.git("tag", "start")
    return project.root


@pytest.fixture
def project(committed, tmp_path):
    project = Project(committed, tmp_path)
    project.git("reset", "--quiet", "--hard", "start")
    project.git("update-ref", "-d", "refs/remotes/origin/main")
    return project


@pytest.mark.parametrize(
    ("file", "fault", "line", "check"),
    [
        ("worker/second.cc", "void BadName();", 3, "readability-identifier-naming"),
        # Clang says this only of a main file, and not of one that a unit includes.
        ("worker/second.cc", "const int kUnused = 1;", 3, "unused-const-variable"),
        ("worker/inner.h", "int defined_here = 1;", 2, "misc-definitions-in-headers"),
        ("tests/alone.cc", "int* pointer = 0;", 2, "modernize-use-nullptr"),
    ],
)
def test_a_fault_is_reported_where_it_is_every_time(project, file, fault, line, check):
    project.append(file, fault + "\n")
    for result in (project.tidy(), project.tidy(base="start"), project.tidy(file)):
        assert result.returncode == 1
        assert re.search(rf"{file}:{line}:\d+: error: .*{check}", result.stdout)


@pytest.mark.parametrize(
    ("changed", "units"),
    [
        ("worker/second.cc", {UNITED}),
        ("worker/inner.h", {UNITED}),
        ("tests/alone.cc", {ALONE}),
        (".gitignore", set()),
        (".clang-tidy", {UNITED, ALONE}),
        ("CMakeLists.txt", {UNITED, ALONE}),
    ],
)
def test_a_change_is_checked_in_the_units_that_it_bears_on(project, changed, units):
    project.append(changed, "\n")
    assert project.units_checked(base="start") == units


def test_a_branch_is_checked_from_where_it_left_main(project):
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.append("tests/alone.cc", "\n")
    project.commit()
    assert project.units_checked() == {ALONE}


def test_a_fresh_clone_of_main_is_checked_whole(project):
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert project.units_checked() == {UNITED, ALONE}


def test_a_base_that_is_no_commit_fails(project):
    assert project.tidy(base="unheard-of").returncode != 0


def test_a_pass_holds_until_something_in_the_unit_changes(project):
    assert project.units_checked() == {UNITED, ALONE}
    assert project.units_checked() == set()
    project.append("worker/inner.h", "// A comment can switch a check off.\n")
    assert project.units_checked() == {UNITED}
