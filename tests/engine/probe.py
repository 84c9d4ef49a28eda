"""A backend's single operations on NumPy arrays, through native/probe.c, which `make` builds."""

import ctypes
import os
import weakref
from itertools import count, takewhile
from pathlib import Path

import numpy as np

_BUILD = Path(os.environ.get("HI_TEST_BUILD", Path(__file__).parents[2] / "build" / "dev"))
_lib = ctypes.CDLL(str(_BUILD / "libprobe.so"))
_lib.probe_backend_name.restype = ctypes.c_char_p


class _Handle(ctypes.c_void_p):
    """ctypes would turn a plain c_void_p result into an int."""


_lib.probe_open.restype = _lib.probe_load.restype = _lib.probe_open_file.restype = _Handle

REFERENCE = "cpu-reference"
BACKENDS = [name.decode() for name in takewhile(bool, map(_lib.probe_backend_name, count()))]
TUNED = [name for name in BACKENDS if name != REFERENCE]


def _floats(array):
    assert array.dtype == np.float32 and array.flags.c_contiguous
    return array.ctypes


class Probe:
    def __init__(self, backend, *, threads=2, width=1, heads=1, kv_heads=1, head_dim=2):
        self._probe = _lib.probe_open(backend.encode(), threads, width, heads, kv_heads, head_dim)
        weakref.finalize(self, _lib.probe_close, self._probe)

    def load(self, path, name):
        file = _lib.probe_open_file(bytes(path))
        weakref.finalize(self, _lib.probe_close_file, file)
        return _lib.probe_load(self._probe, file, name.encode())

    def matmul(self, weights, rows, x, up=None):
        out = np.full((len(x), rows), np.nan, np.float32)
        _lib.probe_matmul(self._probe, _floats(out), weights, up, _floats(x), len(x))
        return out

    def add_norm(self, x, delta, gain):
        out, x = np.empty_like(x), x.copy()
        _lib.probe_add_norm(self._probe, _floats(out), _floats(x), _floats(delta), gain, len(x))
        return out, x

    def attend(self, q, k, v, past):
        out = np.full_like(q, np.nan)
        _lib.probe_attend(self._probe, *map(_floats, (out, q.copy(), k.copy(), v)), past, len(q))
        return out


class _Sampling(ctypes.Structure):
    _fields_ = (
        ("temperature", ctypes.c_float),
        ("top_k", ctypes.c_int32),
        ("top_p", ctypes.c_float),
        ("min_p", ctypes.c_float),
        ("seed", ctypes.c_uint64),
        ("rest", ctypes.c_byte * 64),  # stays zero: the engine's tests cover the other fields
    )


def sample(logits, n, **sampling):
    logits, out = np.array(logits, np.float32), np.empty(n, np.int32)
    settings = ctypes.byref(_Sampling(**sampling))
    _lib.probe_sample(out.ctypes, n, _floats(logits), len(logits), settings)
    return out


def to_halves(x):
    out = np.empty(len(x), np.float16)
    _lib.probe_to_halves(out.ctypes, _floats(x), len(x))
    return out
