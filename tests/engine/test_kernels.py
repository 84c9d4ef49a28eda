"""Each backend's operations against the scalar reference, and that against NumPy."""

from itertools import accumulate, pairwise

import numpy as np
import pytest

from tests.engine.blocks import FORMATS, decoded, random_matrix, write_matrices
from tests.engine.probe import REFERENCE, TUNED, Probe
from tests.gguf_files import write_gguf

each_format = pytest.mark.parametrize("format", FORMATS)
each_tuned = pytest.mark.parametrize("backend", TUNED)

ROWS = 71  # no whole number of strips


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def exact_in_int8(rng, tokens, columns):
    """Activations that lose nothing to quantization, so that a tight tolerance holds."""
    groups = rng.integers(-127, 128, (tokens, columns // 32, 32))
    groups[..., 5] = 127
    return (
        (groups * rng.uniform(0.001, 0.02, (tokens, columns // 32, 1)))
        .astype("f")
        .reshape(tokens, -1)
    )


def assert_close(actual, expected, tolerance):
    """The tolerance is relative to the largest value."""
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def multiplier(path, backend, width, *, gated=False, threads=2):
    probe = Probe(backend, width=width, threads=threads)
    w, up = probe.load(path, "w"), probe.load(path, "up") if gated else None
    return lambda x: probe.matmul(w, ROWS, x, up)


def awkward_width(format):
    """More than one chunk of 512 columns, and no whole number of them."""
    return 1061 if FORMATS[format].weights == 1 else 1024 + FORMATS[format].weights


@each_format
def test_reference_matmul_agrees_with_numpy(tmp_path, rng, format):
    width = awkward_width(format)
    path = write_matrices(tmp_path / "w.gguf", w=random_matrix(rng, format, ROWS, width))
    x = normal(rng, 3, width)
    expected = x.astype(float) @ decoded(path, "w").reshape(ROWS, width).T
    assert_close(multiplier(path, REFERENCE, width)(x), expected, 1e-6)


@each_tuned
@each_format
def test_matmul_agrees_with_the_reference(tmp_path, rng, backend, format):
    width = awkward_width(format)
    path = write_matrices(tmp_path / "w.gguf", w=random_matrix(rng, format, ROWS, width))
    tuned, reference = (multiplier(path, name, width) for name in (backend, REFERENCE))
    exact = exact_in_int8(rng, 29, width) if width % 32 == 0 else normal(rng, 29, width)
    for x, tolerance in [(exact, 1e-5), (normal(rng, 29, width), 0.015)]:
        expected = reference(x)
        for tokens in (1, 2, 3, 4, 7, 8, 29):
            assert_close(tuned(x[:tokens]), expected[:tokens], tolerance)


@each_tuned
@each_format
def test_extreme_values_overflow_no_partial_sum(tmp_path, rng, backend, format):
    x = np.outer([1, -1, 0, 1, -1, 1, -1, 1, -1], np.ones(256)).astype("f")
    fills = [0xFF, 0x80, 0x7F, 0x77, 0x00]  # a row for each, in turn
    path = write_matrices(tmp_path / "w.gguf", w=random_matrix(rng, format, ROWS, 256, fills))
    tuned, expected = multiplier(path, backend, 256), multiplier(path, REFERENCE, 256)(x)
    for tokens in (1, len(x)):
        assert_close(tuned(x[:tokens]), expected[:tokens], 1e-4)


@each_tuned
@each_format
def test_a_rows_product_does_not_depend_on_its_batch_or_the_threads(tmp_path, rng, backend, format):
    width = awkward_width(format)
    path = write_matrices(tmp_path / "w.gguf", w=random_matrix(rng, format, ROWS, width))
    x = normal(rng, 19, width)
    together = multiplier(path, backend, width, threads=3)(x)
    alone = multiplier(path, backend, width, threads=1)
    for part in (slice(0, 1), slice(5, 8), slice(9, 19)):
        np.testing.assert_array_equal(alone(x[part]), together[part])


@each_tuned
@pytest.mark.parametrize("size", [0.01, 1, 100])
def test_gated_matmul_agrees_with_the_reference(tmp_path, rng, backend, size):
    gate, up = random_matrix(rng, "F32", ROWS, 64), random_matrix(rng, "Q8_0", ROWS, 64)
    gate.data.view(np.float32)[:] *= size
    path = write_matrices(tmp_path / "w.gguf", w=gate, up=up)
    x = exact_in_int8(rng, 5, 64)
    tuned, reference = (multiplier(path, name, 64, gated=True) for name in (backend, REFERENCE))
    assert_close(tuned(x), reference(x), 1e-5)


@each_tuned
@pytest.mark.parametrize("width", [3, 64, 77])
def test_add_norm_agrees_with_the_reference(tmp_path, rng, backend, width):
    path = write_gguf(tmp_path / "w.gguf", {}, {"gain": normal(rng, width)})
    x, delta = normal(rng, 4, width), normal(rng, 4, width)
    (out, total), (expected, _) = [
        probe.add_norm(x, delta, probe.load(path, "gain"))
        for probe in (Probe(backend, width=width), Probe(REFERENCE, width=width))
    ]
    np.testing.assert_array_equal(total, x + delta)
    assert_close(out, expected, 1e-6)


def attend_in_chunks(backend, shape, q, k, v, chunks):
    probe = Probe(backend, heads=shape[0], kv_heads=shape[1], head_dim=shape[2])
    edges = accumulate(chunks, initial=0)
    return np.concatenate([probe.attend(q[a:b], k[a:b], v[a:b], a) for a, b in pairwise(edges)])


@each_tuned
@pytest.mark.parametrize("shape", [(2, 2, 64), (9, 3, 16), (4, 1, 100), (50, 1, 8), (2, 1, 128)])
def test_attention_agrees_with_the_reference_however_it_is_chunked(rng, backend, shape):
    heads, kv_heads, dim = shape
    q, k, v = (normal(rng, 530, n * dim) * np.float32(2) for n in (heads, kv_heads, kv_heads))
    out = attend_in_chunks(backend, shape, q, k, v, [1, 30, 2, 222, 1, 1, 273])
    assert_close(out, attend_in_chunks(REFERENCE, shape, q, k, v, [512, 18]), 1e-5)
    np.testing.assert_array_equal(out, attend_in_chunks(backend, shape, q, k, v, [500, 30]))
