import numpy as np
import pytest

from tests.engine.probe import sample

CHANCES = np.array([0.05, 0.5, 0.15, 0.3])
LOGITS = np.log(CHANCES) + 40


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0]),
        ({"temperature": 1}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 1, "top_k": 3}, [0, 0.5, 0.15, 0.3]),
        ({"temperature": 1, "top_k": 99, "top_p": 1}, CHANCES),
        ({"temperature": 1, "top_p": 0.6}, [0, 0.5, 0, 0.3]),
        ({"temperature": 1, "top_p": 1e-9}, [0, 1, 0, 0]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"temperature": 1, "min_p": 0.2}, [0, 0.5, 0.15, 0.3]),
        ({"temperature": 1, "min_p": 1}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(settings, weights):
    shares = np.bincount(sample(LOGITS, 40_000, seed=7, **settings), minlength=4) / 40_000
    expected = np.array(weights) / np.sum(weights)
    np.testing.assert_array_equal(shares > 0, expected > 0)
    np.testing.assert_allclose(shares, expected, atol=0.01)


def test_top_k_keeps_the_best_of_a_large_vocabulary():
    logits = np.random.default_rng(3).uniform(0, 1, 5000)
    assert set(sample(logits, 2000, temperature=1, top_k=40)) == set(np.argsort(logits)[-40:])


def test_the_seed_decides_the_draws():
    first, again, other = (sample(LOGITS, 100, temperature=1, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any() and (first[1:] != other[:-1]).any()


@pytest.mark.parametrize("logits", [[0, np.nan], [np.nan, 0], [0, np.inf], [-np.inf, -np.inf]])
@pytest.mark.parametrize("temperature", [0, 1])
def test_broken_logits_draw_nothing(logits, temperature):
    assert sample(logits, 1, temperature=temperature)[0] == -1
