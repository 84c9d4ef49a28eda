"""The engine sizes itself by the memory that is there, and says so when that is too little."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hi import _hi
from tests.gguf_files import write_llama

CSRC = Path(__file__).parents[2] / "csrc"
MB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return _hi.Model(write_llama(tmp_path_factory.mktemp("m") / "m.gguf", context=65536))


def memory_for(model, tokens):
    plan = model.plan()
    return plan.weight_bytes + tokens * plan.token_bytes


@pytest.mark.parametrize(
    ("room", "context", "pool"),
    [
        (1024, 1024, 1024),
        (8192, 7168, 7168),
        (24576, 16384, 16384),
        (100_032, 50_016, 50_016),
        (200_000, 65536, 65536),
        (400_000, 65536, 100_000),
        (10**9, 65536, 4 * 65536),
    ],
)
def test_the_default_context_and_pool_follow_the_memory(model, room, context, pool):
    stats = _hi.Engine(model, threads=1, memory=memory_for(model, room)).stats()
    assert (stats["context"], stats["pages"] * stats["page_tokens"]) == (context, pool)


def test_a_context_that_is_asked_for_is_also_the_pool(model):
    assert model.plan(context=100)[:2] == (100, 128)
    assert model.plan(context=100, kv_tokens=1000, page_tokens=16)[:2] == (100, 1008)
    assert model.plan(context=64, memory=memory_for(model, 64)).context == 64


@pytest.mark.parametrize("room", [-100, 0, 1000])
def test_a_model_that_cannot_fit_is_refused_with_the_figures(model, room):
    weights, memory = model.plan().weight_bytes, memory_for(model, room)
    message = (
        f"needs {weights / 1e6:.1f} MB for its weights and .* MB for a KV cache of 1024 tokens,"
        f" but only {memory / 1e6:.1f} MB of memory is available; close other programs"
    )
    with pytest.raises(_hi.EngineError, match=message):
        _hi.Engine(model, memory=memory)


def test_a_context_that_cannot_fit_is_refused_with_one_that_would(model):
    memory = memory_for(model, 5000)
    with pytest.raises(_hi.EngineError, match=r"cache of 8192 tokens.*at most 4992 tokens fit"):
        _hi.Engine(model, context=8192, memory=memory)
    assert _hi.Engine(model, context=4992, memory=memory).stats()["context"] == 4992


class Memory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_uint64), ("available", ctypes.c_uint64))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """machine.c, reading ./proc and ./sys."""
    path = tmp_path_factory.mktemp("machine") / "machine.so"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", '-DSYSTEM_ROOT="."', f"-I{CSRC / 'include'}"]
    subprocess.run(["cc", *flags, CSRC / "machine.c", "-lm", "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.hi_machine_memory.restype = Memory
    return library


SYSTEMS = {
    "no limit": (
        "0::/user.slice\n",
        {"user.slice/memory.max": "max", "user.slice/cpu.max": "max 100000"},
        (None, 900, None),
    ),
    "version 2, limited above": (
        "0::/pod/app\n",
        {
            "pod/app/memory.max": "max",
            "pod/memory.max": 600 * MB,
            "pod/memory.current": 500 * MB,
            "pod/memory.stat": f"anon 1\ninactive_file {250 * MB}\nactive_file {50 * MB}",
            "pod/cpu.max": "50000 100000",
        },
        (600, 400, 1),
    ),
    "version 2, over its limit": (
        "0::/\n",
        {"memory.max": 600 * MB, "memory.current": 601 * MB},
        (600, 0, None),
    ),
    "version 1, seen from inside": (
        "5:cpuset:/docker/1\n4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/\n",
        {
            "memory/memory.limit_in_bytes": 512 * MB,
            "memory/memory.usage_in_bytes": 112 * MB,
            "memory/memory.stat": f"total_inactive_file {12 * MB}\ntotal_active_file 0",
            "cpu/cpu.cfs_quota_us": 100000,
            "cpu/cpu.cfs_period_us": 100000,
        },
        (512, 412, 1),
    ),
    "version 1, no limit": (
        "4:memory:/\n3:cpu:/\n",
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
        },
        (None, 900, None),
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_containers_limits_count(machine, system, tmp_path, monkeypatch):
    groups, limits, (total, available, cores) = SYSTEMS[system]
    files = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in limits.items()}
    files["proc/self/cgroup"] = groups
    files["proc/meminfo"] = f"MemFree:  1 kB\nMemAvailable:   {900 * 1024} kB\n"
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    memory = machine.hi_machine_memory()
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert (memory.total, memory.available) == (total * MB if total else physical, available * MB)
    assert machine.usable_cores() == (cores or len(os.sched_getaffinity(0)))
