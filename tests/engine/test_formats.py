"""The block decoders, against the `gguf` package and against blocks worked by hand."""

import struct

import gguf
import numpy as np
import pytest

from hi import _hi
from tests.engine import probe
from tests.gguf_files import FORMATS, Format, random_blocks, write_gguf


def decode(tmp_path, format, data):
    path = write_gguf(tmp_path / "t.gguf", {}, {"t": (format, np.atleast_2d(data))})
    return np.asarray(_hi.File(path).decode("t"))


@pytest.mark.parametrize("format", FORMATS, ids=lambda f: f.name)
def test_decoder_equals_the_gguf_package(tmp_path, format):
    _, data = random_blocks(np.random.default_rng(1), format, 37, 768)
    expected = gguf.dequantize(data, format).ravel()
    np.testing.assert_array_equal(decode(tmp_path, format, data), expected)


def test_every_half_decodes_exactly(tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(decode(tmp_path, Format.F16, halves.view(np.uint8)), halves)


def test_floats_round_to_the_nearest_half_with_ties_to_even():
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact + np.append(exact[1:], np.float32(65536))) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x, [np.inf, 1e30, np.nan]], dtype=np.float32)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(probe.to_halves(x), x.astype(np.float16))


def half(value):
    return list(struct.pack("<e", value))


# format, {byte offset: bytes}, {weight index: value}
BY_HAND = [
    (Format.Q8_0, {0: half(0.5), 2: [0x80], 33: [7]}, {0: -64, 1: 0, 31: 3.5}),
    (Format.Q4_0, {0: half(2), 3: [0xF1]}, {0: -16, 1: -14, 17: 14}),
    (Format.Q5_0, {0: half(1), 4: [0x02], 7: [0x31]}, {0: -16, 1: -15, 17: 3}),
    (
        # Group 1: scale 3, min 5. Group 5: scale 0x12, min 0x24.
        Format.Q4_K,
        {0: half(1), 2: half(0.5), 5: [0x43], 9: [0x85], 13: [0x42], 16: [0x70], 81: [0x20]},
        {0: 0, 32: 3 * 7 - 2.5, 161: 18 * 2 - 18},
    ),
    (
        # Weight 225 is j = 97 of the second half: q = 0x25, scale -3.
        Format.Q6_K,
        {208: half(0.5), 64 + 33: [0x50], 128 + 32 + 1: [0x80], 192 + 14: [0xFD]},
        {225: -7.5, 224: 48},
    ),
]


@pytest.mark.parametrize(("format", "patches", "expected"), BY_HAND)
def test_block_is_laid_out_as_its_diagram_says(tmp_path, format, patches, expected):
    block = np.zeros(gguf.GGML_QUANT_SIZES[format][1], np.uint8)
    for at, values in patches.items():
        block[at : at + len(values)] = values
    weights = decode(tmp_path, format, block)
    assert {index: weights[index] for index in expected} == expected
