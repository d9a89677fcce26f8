"""Builds engine/ alone for real GPUs, and reads the kernels' assembly. `./run test gpu` runs it.

Nothing here needs a GPU. HIP is built with Debian's clang and headers, whose runtime predates
these chips, so that result links but could not drive one. `./run test rocm` compiles the kernels
alone with the clang of ROCm 7.2, against ROCm 6.4's headers.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.required import require

ROOT = Path(__file__).parents[3]
# One folder for every architecture, so that the host's code is compiled once. It is as deep as
# build/ and has the same flags, so ccache may have that code from there already.
BUILD = ROOT / ("build-rocm" if os.environ.get("SHOAL_TEST_GPUS") == "rocm" else "build-gpu")
OBJECTS = BUILD / "backend/gpu/CMakeFiles/shoal_gpu_runtime.dir"
# Decode has kernels for each type, and prefill for each family of types. A float type is a family.
FLOAT_TYPES = 3
QUANTIZED_TYPES = 21
QUANTIZED_FAMILIES = 4
ALL_TYPES = FLOAT_TYPES + QUANTIZED_TYPES
ALL_FAMILIES = FLOAT_TYPES + QUANTIZED_FAMILIES
# Decode's are for one token, for a few, and for mixing experts. Tiles come in several widths.
VECTOR_KERNELS, MATRIX_TILES, DOT_TILES = 3, 4, 2

USUAL = ["sm_120", "gfx1151"]
OTHERS = ["sm_86", "sm_90", "gfx1100", "gfx1201", "gfx942"]
AMD = [name for name in USUAL + OTHERS if name.startswith("gfx")]
WANTED = os.environ.get("SHOAL_TEST_GPUS")
ARCHITECTURES = {"all": USUAL + OTHERS, "rocm": AMD}.get(WANTED, USUAL)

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


def run(*command, text=None, cwd=None):
    result = subprocess.run(command, input=text, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(*options, target="all"):
    werror = f"-DSHOAL_WERROR={os.environ.get('SHOAL_WERROR', 'OFF')}"
    run("cmake", "-S", ROOT / "engine", "-B", BUILD, "-G", "Ninja", werror, *options)
    shutil.rmtree(OBJECTS, ignore_errors=True)
    OBJECTS.mkdir(parents=True)
    jobs = str(len(os.sched_getaffinity(0)))
    return run("cmake", "--build", BUILD, "--target", target, "--parallel", jobs)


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
    for chip in (name.removeprefix("gfx") for name in AMD):
        version = template.replace("i32 10300", f"i32 {chip[:-1]}0{chip[-1]}")
        run("llvm-as-19", "-o", root / f"bitcode/oclc_isa_version_{chip}.bc", text=version)
    return with_cmake_package(root)


def with_cmake_package(root):
    config = root / "lib/cmake/hip-lang/hip-lang-config.cmake"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(HIP_CONFIG)
    return root


@cache
def rocm_from_sid():
    """Its headers and device libraries, unpacked and not installed."""
    root = BUILD / "sid"
    shutil.rmtree(root, ignore_errors=True)
    (root / "lists/partial").mkdir(parents=True)
    targets = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    (root / "sources.list").write_text(f"deb {run(*targets).split()[0]} sid main\n")
    settings = [f"Dir::Etc::SourceList={root}/sources.list", "Dir::Etc::SourceParts=-"]
    settings += [f"Dir::State::Lists={root}/lists", f"Dir::Cache={root}"]
    apt = ("apt-get", *(f"--option={each}" for each in settings))
    run(*apt, "update", "--error-on=any")
    run(*apt, "download", "libamdhip64-dev/sid", "rocm-device-libs-21/sid", cwd=root)
    for package in root.glob("*.deb"):
        run("dpkg", "--extract", package, root)
    version = (root / "usr/share/hip/version").read_text()
    assert re.search(r"MAJOR=6\s+HIP_VERSION_MINOR=4", version), f"sid has moved on: {version}"
    return with_cmake_package(root)


def compile_hip(architecture):
    if WANTED == "rocm":
        compiler, rocm, target = "clang++-22", rocm_from_sid(), "shoal_gpu_runtime"
        libraries = next(rocm.rglob("ockl.bc")).parent
        # The headers count on a macro that this clang has dropped.
        lanes = 64 if architecture == "gfx942" else 32
        flags = f"--rocm-path={rocm}/usr -isystem {rocm}/usr/include"
        flags += f" -D__AMDGCN_WAVEFRONT_SIZE={lanes}"
    else:
        require(shutil.which("llvm-as-19"), "llvm-19")
        require(Path("/usr/include/hip/hip_runtime.h").exists(), "libamdhip64-dev")
        compiler, rocm, target = "clang++-19", stand_in_rocm(), "all"
        libraries, flags = rocm / "bitcode", "--rocm-path=/usr"
    require(shutil.which(compiler), compiler)
    build(
        "-DSHOAL_GPU=HIP",
        f"-DCMAKE_HIP_COMPILER={shutil.which(compiler)}",
        f"-DCMAKE_HIP_COMPILER_ROCM_ROOT={rocm}",
        f"-DCMAKE_HIP_FLAGS={flags} --rocm-device-lib-path={libraries}",
        f"-DCMAKE_HIP_ARCHITECTURES={architecture}",
        "-DSHOAL_GPU_FLAGS=-save-temps=obj",
        target=target,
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
    assert (len(kernels), len(twins)) == (
        MATRIX_TILES * QUANTIZED_FAMILIES,
        DOT_TILES * ALL_FAMILIES,
    )
    assert lacking(kernels, compiled.matrix_instruction) == []
    assert lacking(twins, compiled.matrix_instruction) == list(twins)


def test_attention_uses_matrix_cores_and_its_twin_does_not(compiled):
    kernels = compiled.named("AttendKernel")
    assert len(kernels) == 3
    twin = list(compiled.named("AttendByFloats"))
    assert lacking(kernels, compiled.half_matrix_instruction) == twin


def test_sparse_attention_and_indexers_use_matrix_cores_and_their_twins_do_not(compiled):
    kernels = compiled.named("AttendWithinKernel|ScorePoolsKernel")
    twins = list(compiled.named("RecordsByFloats"))
    assert (len(kernels), len(twins)) == (6, 2)
    assert lacking(kernels, compiled.half_matrix_instruction) == twins
    assert lacking(kernels, compiled.wide_load) == []


def test_decode_and_tiles_leave_registers_for_two_blocks_on_a_processor(compiled):
    if not compiled.registers:
        pytest.skip("the limit is NVIDIA's")
    kernels = compiled.named("VectorProduct.*Lj1E|MixedProduct|ByMatrixCores.*Lj(16|32|64)E")
    registers = {name: compiled.registers[name] for name in kernels}
    assert len(registers) == 2 * ALL_TYPES + 3 * QUANTIZED_FAMILIES
    assert max(registers.values()) <= 65536 / 256 / 2, registers


def test_nvidias_tiles_load_whole_matrices_and_multiply_32_deep(compiled):
    if not compiled.registers:
        pytest.skip("the instructions are NVIDIA's")
    kernels = compiled.named("ByMatrixCores")
    assert lacking(kernels, "ldmatrix") == []
    assert lacking(kernels, "L2::128B") == []  # the prefetch
    # The family with a scale for each half of a group must keep the halves apart.
    assert len(lacking(kernels, "m16n8k32")) == MATRIX_TILES


def test_rdnas_tiles_multiply_while_their_prefetch_is_under_way(compiled):
    if not all("v_wmma" in text for text in compiled.named("ByMatrixCores").values()):
        pytest.skip("it is RDNA's barrier that waits for loads")
    for name, text in compiled.named("ByMatrixCores").items():
        since_prefetch = text.split("v_wmma")[0].rsplit("global_load_b32", 1)[1]
        assert not re.search(r"vmcnt\(0\)|s_wait_loadcnt\S* 0x0\b", since_prefetch), name


def test_no_product_reads_through_a_pointer_of_unknown_kind(compiled):
    if compiled.registers:
        pytest.skip("it is AMD's compiler that loses track")
    kernels = compiled.named("(Vector|Mixed)Product")
    assert lacking(kernels, "flat_load_(b128|dwordx4)") == list(kernels)


def test_quantized_products_use_int8_dot_products(compiled):
    kernels = compiled.named("(Vector|Mixed)Product.*Block(Q|IQ|MX)|ByDotProducts.*QuantizedFamily")
    assert len(kernels) == VECTOR_KERNELS * QUANTIZED_TYPES + DOT_TILES * QUANTIZED_FAMILIES
    assert lacking(kernels, compiled.dot_instruction) == []


def test_hot_kernels_use_wide_loads(compiled):
    kernels = compiled.named("ProductKernel|AttendKernel|RecurrenceKernel|QuantizeKernel")
    tiles = MATRIX_TILES * QUANTIZED_FAMILIES + DOT_TILES * ALL_FAMILIES
    assert len(kernels) == VECTOR_KERNELS * ALL_TYPES + tiles + 3 + 6 + 1
    assert lacking(kernels, compiled.wide_load) == []


def test_no_kernel_spills(compiled):
    assert compiled.kernels and compiled.stack_bytes.keys() == compiled.kernels.keys()
    assert {name: size for name, size in compiled.stack_bytes.items() if size > 0} == {}


@pytest.mark.skipif(WANTED == "rocm", reason="there is no such runtime to link it with")
def test_the_program_starts_with_no_gpu_and_says_why(compiled):
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    result = subprocess.run([BUILD / "shoal-gpu-check"], env=hidden, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"no GPU can be used \((CUDA|HIP)", result.stderr)
