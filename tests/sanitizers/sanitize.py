"""Builds with a sanitizer, in build-address/ or build-thread/, and runs tests there.

Every process, however deep in a test it starts, writes its reports to that folder's reports/. One
report fails the run, even if its test passed.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
UNDEFINED = "undefined,float-cast-overflow"


@dataclass(frozen=True)
class Sanitizer:
    flags: str
    planted: dict[str, str]  # the faults of canary.cc, and the words that must report them
    tests: list[str]  # test programs and Python files; none for all


SANITIZERS = {
    "address": Sanitizer(
        f"address,{UNDEFINED}",
        {"overrun": "heap-buffer-overflow", "overflow": "signed integer overflow"},
        [],
    ),
    "thread": Sanitizer(
        "thread",
        {"race": "data race"},
        [
            "cluster_test",
            "proto_test",
            "weight_delivery_test",
            "tests/e2e/test_cluster.py",
            "tests/e2e/test_faults.py",
            "tests/e2e/household/test_switching.py",
        ],
    ),
}


def build(folder: Path, sanitizers: str, optimise: str, targets: list[str]) -> None:
    options = [f"-DSHOAL_SANITIZE={sanitizers}", f"-DSHOAL_OPTIMISE={optimise}"]
    options += ["-DCMAKE_CXX_COMPILER=clang++-19", "-G", "Ninja", "--log-level=WARNING"]
    # Clang blames us for a deprecated call inside libstdc++ 12's stable_sort.
    options += ["-DCMAKE_CXX_FLAGS=-Wno-deprecated-declarations"]
    subprocess.run(
        ["cmake", "-S", ROOT, "-B", folder, *options], stdout=subprocess.PIPE, check=True
    )
    subprocess.run(["cmake", "--build", folder, "--target", *targets], check=True)


def environment(folder: Path) -> dict[str, str]:
    log = f"log_path={folder}/reports/report:log_exe_name=1"
    return os.environ | {
        "ASAN_OPTIONS": log,
        "UBSAN_OPTIONS": f"{log}:print_stacktrace=1",
        "TSAN_OPTIONS": f"{log}:suppressions={HERE}/thread.supp:second_deadlock_stack=1",
        "SHOAL_TEST_PROGRAM": str(folder / "shoal"),
        "SHOAL_TEST_SANITIZED": "1",
    }


def reports_of(commands: list[list], folder: Path) -> tuple[bool, str]:
    """Whether all the commands succeed, and what the sanitizer says meanwhile."""
    reports = folder / "reports"
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir()
    statuses = [subprocess.call(each, cwd=ROOT, env=environment(folder)) for each in commands]
    texts = [path.read_text(errors="replace") for path in sorted(reports.iterdir())]
    return not any(statuses), "".join(texts)


def test_commands(folder: Path, programs: list[str], scripts: list[str]) -> list[list]:
    pytest = [sys.executable, "-m", "pytest"]
    if not programs and not scripts:
        # That test is of what GCC emits for a release.
        ctest = ["ctest", "--test-dir", folder, "--output-on-failure", "-E", r"^Kernels\."]
        return [[*ctest, "--no-tests=error", "-j", str(len(os.sched_getaffinity(0)))], pytest]
    commands = [[next(folder.glob(f"tests/**/{name}")), "--gtest_brief=1"] for name in programs]
    return commands + ([[*pytest, *scripts]] if scripts else [])


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="./run test sanitize", description=__doc__)
    parser.add_argument("kind", choices=SANITIZERS)
    parser.add_argument("tests", nargs="*", help="such as cluster_test or tests/e2e/test_faults.py")
    args = parser.parse_args()
    sanitizer, folder = SANITIZERS[args.kind], ROOT / f"build-{args.kind}"
    tests = args.tests or sanitizer.tests
    scripts = [name for name in tests if "/" in name]
    programs = [name for name in tests if "/" not in name]
    targets = programs + (["shoal"] if scripts else [])
    build(folder, sanitizer.flags, "-O0", ["canary", *(targets or ["all"])])

    for fault, words in sanitizer.planted.items():
        if words not in reports_of([[folder / "tests/sanitizers/canary", fault]], folder)[1]:
            return f"The sanitizer missed the {fault} that was planted for it."
    passed, reports = reports_of(test_commands(folder, programs, scripts), folder)
    if reports:
        return f"{reports[:50_000]}\nThe sanitizer's reports are in {folder}/reports."
    if not passed:
        return "Tests failed, though the sanitizer reported nothing."
    print(f"Clean under {sanitizer.flags}; it caught the planted", " and ".join(sanitizer.planted))
    return None


if __name__ == "__main__":
    sys.exit(main())
