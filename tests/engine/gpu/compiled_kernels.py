"""Builds engine/ alone for real GPUs, and reads the kernels' assembly. `./run test gpu` runs it.

Nothing here needs a GPU. HIP is built with Debian's clang and headers, whose runtime predates
these chips, so that result links but could not drive one.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.required import require

ROOT = Path(__file__).parents[3]
# One folder for every architecture, so that the host's code is compiled once. It is as deep as
# build/ and has the same flags, so ccache may have that code from there already.
BUILD = ROOT / "build-gpu"
OBJECTS = BUILD / "backend/gpu/CMakeFiles/shoal_gpu_runtime.dir"
# Decode has kernels for each type, and prefill for each family of types. A float type is a family.
FLOAT_TYPES = 3
QUANTIZED_TYPES = 20
QUANTIZED_FAMILIES = 4
ALL_TYPES = FLOAT_TYPES + QUANTIZED_TYPES
ALL_FAMILIES = FLOAT_TYPES + QUANTIZED_FAMILIES

USUAL = ["sm_120", "gfx1151"]
OTHERS = ["sm_86", "sm_90", "gfx1100", "gfx1201", "gfx942"]
ARCHITECTURES = USUAL + OTHERS if os.environ.get("SHOAL_TEST_GPUS") == "all" else USUAL

HIP_CONFIG = """add_library(hip-lang::device INTERFACE IMPORTED)
set_target_properties(hip-lang::device PROPERTIES INTERFACE_LINK_LIBRARIES amdhip64)
set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
"""


@dataclass
class Compiled:
    kernels: dict[str, str]  # assembly, by mangled name
    stack_bytes: dict[str, int]  # spills, and arrays that did not stay in registers
    registers: dict[str, int]  # of each thread, on NVIDIA
    matrix_instruction: str
    half_matrix_instruction: str
    dot_instruction: str
    wide_load: str

    def named(self, pattern):
        return {name: text for name, text in self.kernels.items() if re.search(pattern, name)}


def run(*command, text=None):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(*options):
    werror = f"-DSHOAL_WERROR={os.environ.get('SHOAL_WERROR', 'OFF')}"
    run("cmake", "-S", ROOT / "engine", "-B", BUILD, "-G", "Ninja", werror, *options)
    shutil.rmtree(OBJECTS, ignore_errors=True)
    OBJECTS.mkdir(parents=True)
    return run("cmake", "--build", BUILD, "--parallel", str(len(os.sched_getaffinity(0))))


def compile_cuda(architecture):
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    require(nvcc, "nvcc")
    log = build(
        "-DSHOAL_GPU=CUDA",
        f"-DCMAKE_CUDA_COMPILER={nvcc}",
        f"-DCMAKE_CUDA_ARCHITECTURES={architecture.removeprefix('sm_')}",
        f"-DSHOAL_GPU_FLAGS=-Xptxas=-v;--keep;--keep-dir={OBJECTS}",
    )
    (ptx,) = OBJECTS.glob("*.ptx")
    frames = re.findall(r"Function properties for (\w+)\s+(\d+) bytes stack frame", log)
    registers = re.findall(r"Function properties for (\w+).*?Used (\d+) registers", log, re.S)
    return Compiled(
        dict(re.findall(r"\.entry (\w+)\((.*?)(?=\.entry |\Z)", ptx.read_text(), re.S)),
        {name: int(size) for name, size in frames},
        {name: int(count) for name, count in registers},
        r"mma\.sync\S*\.s8\.s8",
        r"mma\.sync\S*\.f32\.f16\.f16\.f32",
        r"dp4a\.s32\.s32",
        r"ld\.global\S*\.(v4\.[buf]32|v2\.[bu]64)",
    )


def stand_in_rocm():
    """Debian's device libraries, with a version file for each chip that they predate."""
    libraries = next(Path("/usr/lib").glob("*/amdgcn/bitcode"), None)
    require(libraries, "rocm-device-libs")
    root = BUILD / "rocm"
    shutil.copytree(libraries, root / "bitcode", dirs_exist_ok=True)
    template = run("llvm-dis-19", libraries / "oclc_isa_version_1030.bc", "-o", "-")
    for chip in (name.removeprefix("gfx") for name in USUAL + OTHERS if name.startswith("gfx")):
        version = template.replace("i32 10300", f"i32 {chip[:-1]}0{chip[-1]}")
        run("llvm-as-19", "-o", root / f"bitcode/oclc_isa_version_{chip}.bc", text=version)
    config = root / "lib/cmake/hip-lang/hip-lang-config.cmake"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(HIP_CONFIG)
    return root


def compile_hip(architecture):
    require(shutil.which("clang++-19") and shutil.which("llvm-as-19"), "clang-19 and llvm-19")
    require(Path("/usr/include/hip/hip_runtime.h").exists(), "libamdhip64-dev")
    rocm = stand_in_rocm()
    build(
        "-DSHOAL_GPU=HIP",
        f"-DCMAKE_HIP_COMPILER={shutil.which('clang++-19')}",
        f"-DCMAKE_HIP_COMPILER_ROCM_ROOT={rocm}",
        f"-DCMAKE_HIP_FLAGS=--rocm-path=/usr --rocm-device-lib-path={rocm}/bitcode",
        f"-DCMAKE_HIP_ARCHITECTURES={architecture}",
        "-DSHOAL_GPU_FLAGS=-save-temps=obj",
    )
    (listing,) = OBJECTS.glob(f"*{architecture}.s")
    text = listing.read_text()
    frames = re.findall(r"\.name:\s+(_Z\w+)\s+\.private_segment_fixed_size: (\d+)", text)
    return Compiled(
        dict(re.findall(r"^(_Z\w+):(.*?)^\.Lfunc_end", text, re.S | re.M)),
        {name: int(size) for name, size in frames},
        {},
        r"v_(wmma_i32_16x16x16_iu8|mfma_i32_16x16x32_i8)",
        r"v_(wmma|mfma)_f32_16x16x16_f16",
        r"v_dot4c?_i32_iu?8",
        r"global_load_(b128|dwordx4)",
    )


@pytest.fixture(scope="module", params=ARCHITECTURES)
def compiled(request):
    return (compile_cuda if request.param.startswith("sm_") else compile_hip)(request.param)


def lacking(kernels, instruction):
    return [name for name, text in kernels.items() if not re.search(instruction, text)]


def test_prefill_uses_matrix_cores_and_its_twin_does_not(compiled):
    kernels, twins = compiled.named("ByMatrixCores"), compiled.named("ByDotProducts")
    assert (len(kernels), len(twins)) == (QUANTIZED_FAMILIES, ALL_FAMILIES)
    assert lacking(kernels, compiled.matrix_instruction) == []
    assert lacking(twins, compiled.matrix_instruction) == list(twins)


def test_attention_uses_matrix_cores_and_its_twin_does_not(compiled):
    kernels = compiled.named("AttendKernel")
    assert len(kernels) == 2
    twin = list(compiled.named("AttendByFloats"))
    assert lacking(kernels, compiled.half_matrix_instruction) == twin


def test_decode_leaves_registers_for_two_blocks_on_a_processor(compiled):
    if not compiled.registers:
        pytest.skip("the limit is NVIDIA's")
    registers = {name: compiled.registers[name] for name in compiled.named("VectorProduct.*Lj1E")}
    assert len(registers) == ALL_TYPES
    assert max(registers.values()) <= 65536 / 256 / 2, registers


def test_quantized_products_use_int8_dot_products(compiled):
    kernels = compiled.named("VectorProduct.*Block(Q|IQ|MX)|ByDotProducts.*QuantizedFamily")
    assert len(kernels) == 2 * QUANTIZED_TYPES + QUANTIZED_FAMILIES
    assert lacking(kernels, compiled.dot_instruction) == []


def test_hot_kernels_use_wide_loads(compiled):
    kernels = compiled.named("ProductKernel|AttendKernel|DeltaRecurrenceKernel|QuantizeKernel")
    assert len(kernels) == 2 * ALL_TYPES + ALL_FAMILIES + QUANTIZED_FAMILIES + 4
    assert lacking(kernels, compiled.wide_load) == []


def test_no_kernel_spills(compiled):
    assert compiled.kernels and compiled.stack_bytes.keys() == compiled.kernels.keys()
    assert {name: size for name, size in compiled.stack_bytes.items() if size > 0} == {}


def test_the_program_starts_with_no_gpu_and_says_why(compiled):
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    result = subprocess.run([BUILD / "shoal-gpu-check"], env=hidden, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"no GPU can be used \((CUDA|HIP)", result.stderr)
