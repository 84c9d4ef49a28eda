"""The kernel tests again, on builds that reach what this machine's own build cannot."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.blocks import FORMATS

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def build(folder, *options):
    configure = ["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DHI_TESTING=ON", *options]
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", folder], check=True)


def run_kernel_tests(folder, *options, **env):
    command = [sys.executable, "-m", "pytest", "-qs", "tests/engine/test_kernels.py", *options]
    env = os.environ | env | {"HI_TEST_BUILD": str(folder)}
    subprocess.run(command, cwd=ROOT, env=env, check=True)


def test_avx512_kernels_agree_with_the_reference_under_emulation(tmp_path):
    if platform.machine() != "x86_64" or not Path("/usr/include/simde").is_dir():
        pytest.skip("needs x86-64 and SIMDe (Debian: libsimde-dev)")
    build(tmp_path, "-DHI_EMULATE_AVX512=ON")
    run_kernel_tests(tmp_path, "-k", "avx512")  # pytest fails if that selects nothing


def test_kernels_stay_within_their_memory_and_the_language(tmp_path):
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_file():
        pytest.skip("needs GCC's AddressSanitizer")
    flags = "-fsanitize=address,undefined -fno-sanitize-recover=all -O1"
    build(tmp_path, "-DCMAKE_BUILD_TYPE=Debug", f"-DCMAKE_C_FLAGS={flags}")
    run_kernel_tests(tmp_path, LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0")


def test_the_decoders_compile_as_cuda(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    source, out = ROOT / "tests/engine/native/decoders.cu", tmp_path / "decoders.ptx"
    options = "--ptx", "-Werror", "all-warnings", "-I", ROOT / "csrc"
    subprocess.run(["nvcc", *options, source, "-o", out], check=True)
    assert all(f".entry decode_{name}(" in out.read_text() for name in FORMATS)
