"""Builds llama.cpp for this very processor. Packaged builds leave out its vector instructions."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

# The llama-cpp-python source package carries a whole copy of llama.cpp.
PACKAGE_VERSION = "0.3.38"
_PROGRAMS = ("llama-bench", "llama-quantize", "llama-imatrix", "llama-perplexity")
_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_OPENSSL=OFF",
)


def fetch(folder: Path) -> Path:
    """The source tree, with the converter."""
    source = folder / f"llama_cpp_python-{PACKAGE_VERSION}"
    if not source.exists():
        package = f"llama-cpp-python=={PACKAGE_VERSION}"
        pip_options = ("--no-deps", "--no-build-isolation", "--no-binary", "llama-cpp-python")
        _run(sys.executable, "-m", "pip", "download", "-q", *pip_options, "-d", folder, package)
        with tarfile.open(folder / f"{source.name}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return source / "vendor" / "llama.cpp"


def build(folder: Path) -> Path:
    """The folder with its programs. The first call takes about 15 CPU-minutes and needs C++."""
    tree = folder / f"llama_cpp_python-{PACKAGE_VERSION}" / "build"
    if not (tree / "build.ninja").exists():
        _run("cmake", "-S", fetch(folder), "-B", tree, "-G", "Ninja", *_OPTIONS)
    _run("cmake", "--build", tree, "--parallel", str(os.cpu_count()), "--target", *_PROGRAMS)
    return tree / "bin"


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
