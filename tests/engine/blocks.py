"""Matrices in every block format, also those that the `gguf` package cannot write."""

import struct
from typing import NamedTuple

import gguf
import numpy as np

from hi import _hi


class Format(NamedTuple):
    id: int
    weights: int
    size: int
    halves: tuple[int, ...]  # where a block has its f16 scales


class Matrix(NamedTuple):
    id: int
    columns: int
    data: np.ndarray  # the bytes of each row


_HALVES = dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2))
_HALVES |= dict.fromkeys(["IQ1_M", "MXFP4", "NVFP4"], ())
_HALVES |= {"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "TQ1_0": (52,), "TQ2_0": (64,)}

FORMATS = {
    each.name: Format(each.value, *gguf.GGML_QUANT_SIZES[each], _HALVES.get(each.name, (0,)))
    for each in map(gguf.GGMLQuantizationType, [0, 1, *gguf.quants._type_traits])
} | {"Q1_0": Format(41, 128, 18, (0,)), "Q2_0": Format(42, 64, 18, (0,))}

# id: the plain format, the rows that are woven together, and the bytes taken from each in turn
INTERLEAVED = {
    first + i: (plain, *weave)
    for first, plain in [(31, "Q4_0"), (36, "IQ4_NL")]
    for i, weave in enumerate([(4, 4), (4, 8), (8, 8)])
}


def random_matrix(rng, name, rows, columns, fills=None):
    """Every bit is random (or each row's bytes are the next of `fills`), but for sane scales."""
    id, weights, size, halves = FORMATS[name]
    if weights == 1:
        values = rng.standard_normal((rows, columns), np.float32)
        return Matrix(id, columns, gguf.quantize(values, id).view(np.uint8))
    data = rng.integers(0, 256, (rows, columns // weights * size), np.uint8)
    if fills:
        data[:] = np.resize(fills, (rows, 1))
    blocks = data.reshape(-1, size)
    for at in halves:
        scales = rng.uniform(-0.01, 0.01, (len(blocks), 1)).astype(np.float16)
        blocks[:, at : at + 2] = scales.view(np.uint8)
    if name == "IQ1_M":  # the top nibble of d
        blocks[:, 55] = blocks[:, 55] & 0x8F | 0x20
    if name == "MXFP4":
        blocks[:, 0] = rng.choice([0, 1, 119, 120, 121], len(blocks))
    return Matrix(id, columns, data)


def interleave(matrix, id):
    plain, rows, width = INTERLEAVED[id]
    blocks = matrix.data.reshape(-1, rows, matrix.columns // 32, 18).swapaxes(1, 2)
    blocks = blocks.reshape(-1, rows, 18)
    pieces = blocks[..., 2:].reshape(len(blocks), rows, -1, width).swapaxes(1, 2)
    parts = blocks[..., :2], pieces ^ (0x88 if plain == "Q4_0" else 0)
    woven = np.hstack([part.reshape(len(blocks), -1) for part in parts])
    return Matrix(id, matrix.columns, woven.reshape(matrix.data.shape))


def write_matrices(path, **matrices):
    header, body = struct.pack("<4sIQQ", b"GGUF", 3, len(matrices), 0), b""
    for name, (id, columns, data) in matrices.items():
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack("<I2QIQ", 2, columns, len(data), id, len(body))
        body += data.tobytes() + bytes(-data.nbytes % 32)
    path.write_bytes(header + bytes(-len(header) % 32) + body)
    return path


def decoded(path, name):
    return np.ravel(_hi.File(path).decode(name))
