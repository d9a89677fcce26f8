"""Runs clang-tidy on what the named C++ files are part of. Run from the root.

With no names, it takes the files that differ from a base commit that has passed: SHOAL_LINT_BASE,
or the commit at which this branch left origin/main. It takes every file if there is no base, or if
the settings of the lint or of the build differ from the base's.

The work is cut into the build's own units, so the headers of a library are parsed once. A header is
checked through the units that include it. A pass is remembered in ~/.cache/shoal-tidy under a
digest of the tool's version, its settings, the compiler's flags and the unit with all that it
includes, so it holds for any checkout.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shoal-tidy"
FORGET_AFTER_SECONDS = 30 * 24 * 3600

CONFIG = ROOT / ".clang-tidy"
TIDY = ["clang-tidy-22", "--quiet", f"--config-file={CONFIG}"]
# The build's flags are GCC's.
TIDY += ["--extra-arg=-Wno-unknown-warning-option"]
# Clang blames us for a deprecated call inside libstdc++ 12's stable_sort. GCC still checks ours.
TIDY += ["--extra-arg=-Wno-deprecated-declarations"]

# An excerpt's line numbers count from the start of the unit, which would mislead.
EXCERPT_MARGIN = re.compile(r"^ *\d* \|", re.MULTILINE)

CXX_SUFFIXES = (".cc", ".cu", ".h")
# A change to one of these can change the verdict on a file that has not changed.
SETTINGS = re.compile(r"\.clang-tidy|\.ci/tidy\.py|run|(.*/)?CMakeLists\.txt|.*\.(cmake|proto)")


@dataclass(frozen=True)
class Unit:
    """Sources that the build compiles together."""

    sources: list[Path]
    directory: str
    command: list[str]  # without its input and output

    @property
    def name(self) -> str:
        others = f" and {len(self.sources) - 1} more" if len(self.sources) > 1 else ""
        return f"{self.sources[0].relative_to(ROOT)}{others}"

    def text(self) -> str:
        """The sources end to end. Included, they would escape the checks of a main file."""
        return "".join(text_of(source) for source in self.sources)

    def place_of(self, line: int) -> str:
        """The source and its line, for a line of text()."""
        for source in self.sources:
            length = text_of(source).count("\n")
            if line <= length:
                break
            line -= length
        return f"{source}:{line}"

    def expand(self) -> bytes:
        """The text with its includes filled in. Comments and macros stay: checks read them."""
        command = [*self.command, "-E", "-fdirectives-only", "-x", "c++", "-"]
        text = self.text().encode()
        return subprocess.check_output(command, input=text, cwd=self.directory)

    def complaints(self) -> str | None:
        """What clang-tidy says, if the unit fails."""
        with tempfile.NamedTemporaryFile("w", suffix=".cc") as file:
            file.write(self.text())
            file.flush()
            command = [*TIDY, file.name, "--", *self.command[1:]]
            result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if result.returncode == 0:
            return None
        place = re.compile(re.escape(file.name) + r":(\d+)")
        report = EXCERPT_MARGIN.sub("  |", result.stdout + result.stderr)
        report = place.sub(lambda match: self.place_of(int(match[1])), report)
        return report.replace(file.name, self.name)


def text_of(source: Path) -> str:
    return source.read_text().removesuffix("\n") + "\n"


def read_units() -> list[Unit]:
    """The largest first, so that the run does not end on a long one. None holds generated code."""
    units = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file, command = Path(entry["file"]), shlex.split(entry["command"])
        sources = [file]
        if file.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.+)"', file.read_text())]
        sources = [source.resolve() for source in sources]
        sources = [path for path in sources if path.suffix == ".cc" and BUILD not in path.parents]
        if sources:
            units.append(Unit(sources, entry["directory"], command[: command.index("-o")]))
    return sorted(units, key=lambda unit: -len(unit.text()))


def git(*arguments: str) -> list[str]:
    return subprocess.check_output(["git", *arguments], text=True).splitlines()


def find_base() -> str | None:
    if base := os.environ.get("SHOAL_LINT_BASE"):
        return base
    if not git("for-each-ref", "refs/remotes/origin/main"):
        return None
    # A commit that is on origin/main already may be the very one that is to be checked.
    if not git("rev-list", "origin/main..HEAD"):
        return None
    return git("merge-base", "origin/main", "HEAD")[0]


def files_to_check() -> list[str]:
    untracked = git("ls-files", "--others", "--exclude-standard")
    if base := find_base():
        changed = git("diff", "--name-only", "--no-renames", base, "--") + untracked
        if not any(map(SETTINGS.fullmatch, changed)):
            print(f"Checking what differs from {base}")
            return changed
    return git("ls-files") + untracked


def passes(unit: Unit, expanded: bytes, tool: bytes) -> bool:
    inputs = b"\0".join([tool, shlex.join(TIDY + unit.command).encode(), expanded])
    mark = CACHE / hashlib.sha256(inputs.replace(bytes(ROOT), b"")).hexdigest()
    if not mark.exists():
        start = time.monotonic()
        complaints = unit.complaints()
        # With its newline in the same write, or another thread's line may come between the two.
        print(f"{time.monotonic() - start:5.1f} s  {unit.name}\n", end="", flush=True)
        if complaints is not None:
            print(complaints, flush=True)
            return False
    mark.touch()
    return True


def forget_old_passes() -> None:
    for mark in CACHE.iterdir():
        if mark.stat().st_mtime < time.time() - FORGET_AFTER_SECONDS:
            mark.unlink(missing_ok=True)


def main() -> bool:
    paths = {Path(name).resolve() for name in sys.argv[1:] or files_to_check()}
    named = {path for path in paths if path.suffix in CXX_SUFFIXES and path.exists()}
    headers = [b'"%s"' % bytes(path) for path in named if path.suffix == ".h"]
    units = read_units()
    version = subprocess.check_output([TIDY[0], "--version"]).partition(b"Host CPU")[0]
    tool = version + CONFIG.read_bytes()
    CACHE.mkdir(parents=True, exist_ok=True)

    def check(unit: Unit) -> bool:
        is_named = not named.isdisjoint(unit.sources)
        if not is_named and not headers:
            return True
        expanded = unit.expand()
        concerned = is_named or any(header in expanded for header in headers)
        return not concerned or passes(unit, expanded, tool)

    built = {source for unit in units for source in unit.sources}
    for path in sorted(path for path in named - built if path.suffix != ".h"):
        print(f"skipped, since this machine does not build it: {path.relative_to(ROOT)}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, units))
    forget_old_passes()
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
