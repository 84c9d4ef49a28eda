"""Every family against transformers, through files that llama.cpp's converter laid out."""

import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hi import _hi
from tests.engine.driving import drain, generate, logits_of, random_tokens, tokens_of
from tests.engine.families import files
from tests.engine.families.cases import CASES
from tests.engine.probe import TUNED
from tests.gguf_files import N_VOCAB

# Logits spread about 1. The KV cache and the records are F16, which costs about this much.
TOLERANCE = 0.04
# One of each kind of arithmetic: windows and caps, experts, and latent attention.
UNLIKE = ["mistral-window", "gemma2", "gemma3", "qwen3-moe", "deepseek-v3"]


def open_model(tmp_path, metadata, tensors, **options):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.gguf"
    return _hi.Model(files.write(path, metadata, tensors, **options))


def run(model, case, **options):
    engine = _hi.Engine(model, **{"context": CASES[case].context, "threads": 2} | options)
    return logits_of(engine, N_VOCAB, files.seeded_prompt(CASES[case].length))


def errors(model, case, **options):
    """For each position."""
    return abs(run(model, case, **options)[:, files.KEPT] - files.expected_logits(case)).max(1)


@pytest.mark.parametrize("case", CASES)
def test_logits_agree_with_transformers_on_every_backend(tmp_path, case):
    model = open_model(tmp_path, *files.parts(case))
    for backend in _hi.backends():
        assert errors(model, case, backend=backend).max() < TOLERANCE, backend


@pytest.mark.parametrize("case", ["phi3", "glm4-chat", "qwen3-moe", "deepseek-v3"])
def test_quantized_tensors_are_cut_and_stacked_like_plain_ones(tmp_path, case):
    model = open_model(tmp_path, *files.parts(case), quantized=".")
    assert errors(model, case, backend="cpu-reference").max() < TOLERANCE


WIDE_EXPERTS = (
    "mixtral",
    {"llama.feed_forward_length": 544},
    {"ffn_gate_exps": (8, 544, 64), "ffn_up_exps": (8, 544, 64), "ffn_down_exps": (8, 64, 544)},
    r"blk\.1.*_exps",
)
WIDE_LATENT = (
    "deepseek-v3-resaved",
    {
        "deepseek2.leading_dense_block_count": 3,
        "deepseek2.attention.head_count": 66,
        "deepseek2.attention.kv_lora_rank": 544,
    },
    {
        "attn_q_b": (66 * 48, 32),
        "attn_kv_a_mqa": (560, 64),
        "attn_kv_a_norm": (544,),
        "attn_k_b": (66, 544, 32),
        "attn_v_b": (66, 24, 544),
        "attn_output": (64, 66 * 24),
        "ffn_gate": (96, 64),
        "ffn_up": (96, 64),
        "ffn_down": (64, 96),
    },
    r"blk\.2.*attn_[kv]_b",
)


@pytest.mark.parametrize("wide", [WIDE_EXPERTS, WIDE_LATENT], ids=["experts", "latent"])
def test_tuned_stacks_agree_with_the_reference_on_awkward_sizes(tmp_path, wide):
    """Rounded activations could tip a router, so nothing before one is quantized."""
    case, settings, shapes, quantized = wide
    metadata, tensors = files.parts(case)
    if wide is WIDE_LATENT:
        tensors = {name: t for name, t in tensors.items() if not re.search("exp|gate_inp", name)}
    for layer in range(CASES[case].config.get("num_hidden_layers", 2)):
        for stem, shape in shapes.items():
            name = f"blk.{layer}.{stem}.weight"
            tensors[name] = files.seeded_tensor(name, shape, 0)
    model = open_model(tmp_path, metadata | settings, tensors, quantized=quantized)

    def logits(**options):
        return logits_of(_hi.Engine(model, **options), N_VOCAB, random_tokens(37))

    expected = logits(backend="cpu-reference", threads=1)
    for backend in TUNED:
        together = logits(backend=backend, threads=1)
        np.testing.assert_allclose(together, expected, atol=0.1)
        np.testing.assert_array_equal(logits(backend=backend, threads=3, batch_tokens=2), together)


def in_the_older_latent_layout(metadata, tensors):
    heads = metadata["deepseek2.attention.head_count"]
    metadata["deepseek2.attention.head_count_kv"] = heads
    for name in ("deepseek2.attention.key_length", "deepseek2.attention.value_length"):
        metadata[name] = metadata.pop(f"{name}_mla")
    for layer in range(metadata["deepseek2.block_count"]):
        k, v = (tensors.pop(f"blk.{layer}.attn_{part}_b.weight") for part in "kv")
        joined = np.concatenate([k.transpose(0, 2, 1), v], axis=1)
        tensors[f"blk.{layer}.attn_kv_b.weight"] = joined.reshape(-1, v.shape[-1])
    return metadata, tensors


@pytest.mark.parametrize("case", ["deepseek-v2-lite", "deepseek-v3"])
def test_older_deepseek_files_keep_the_latent_matrix_whole(tmp_path, case):
    metadata, tensors = in_the_older_latent_layout(*files.parts(case))
    whole = {name: tensor for name, tensor in tensors.items() if "kv_b" in name}
    assert files.digest(whole) == files.records()[case]["kv_b_digest"]
    model = open_model(tmp_path, metadata, tensors)
    for backend in _hi.backends():
        assert errors(model, case, backend=backend).max() < TOLERANCE
    quantized = open_model(tmp_path, metadata, tensors, quantized=".")
    assert errors(quantized, case, backend="cpu-reference").max() < TOLERANCE


def test_older_mixtral_files_have_a_tensor_for_each_expert(tmp_path):
    metadata, tensors = files.parts("mixtral")
    for name in [name for name in tensors if "_exps" in name]:
        tensors |= {name.replace("_exps", f".{i}"): t for i, t in enumerate(tensors.pop(name))}
    assert errors(open_model(tmp_path, metadata, tensors), "mixtral").max() < TOLERANCE


def test_older_gemma_3_files_do_not_give_the_local_rope_base(tmp_path):
    metadata, tensors = files.parts("gemma3")
    del metadata["gemma3.rope.freq_base_swa"]
    assert errors(open_model(tmp_path, metadata, tensors), "gemma3").max() < TOLERANCE


def test_the_first_glm_4_0414_files_do_not_say_that_half_of_a_head_turns(tmp_path):
    metadata, tensors = files.parts("glm4-0414")
    del metadata["glm4.rope.dimension_count"]
    assert errors(open_model(tmp_path, metadata, tensors), "glm4-0414").max() < TOLERANCE


def test_newer_mistral_files_have_an_architecture_of_their_own(tmp_path):
    metadata, tensors = files.parts("mistral")
    metadata = {key.replace("llama.", "mistral3."): value for key, value in metadata.items()}
    metadata["general.architecture"] = "mistral3"
    assert errors(open_model(tmp_path, metadata, tensors), "mistral").max() < TOLERANCE


@pytest.mark.parametrize("case", ["qwen3-moe", "deepseek-v3"])
def test_the_converter_may_join_each_experts_gate_and_up(tmp_path, case):
    metadata, tensors = files.parts(case)
    for name in [name for name in tensors if "ffn_gate_exps" in name]:
        halves = tensors.pop(name), tensors.pop(name.replace("gate", "up"))
        tensors[name.replace("gate", "gate_up")] = np.concatenate(halves, axis=1)
    assert errors(open_model(tmp_path, metadata, tensors), case).max() < TOLERANCE


@pytest.mark.parametrize("quantized", [None, "."], ids=["F32", "Q8_0"])
def test_activations_far_past_the_range_of_f16_change_nothing(tmp_path, quantized):
    """Gemma 3 has such. Here its stream and its FFN's are made 2^20 times as large."""
    metadata, tensors = files.parts("gemma3")
    metadata["gemma3.attention.layer_norm_rms_epsilon"] = 1e-30
    prompt, stream = [_hi.EMBEDDED] * 30, tensors["token_embd.weight"][:30] * 8

    def logits(backend, large):
        scales = {"post_": 2**20, "ffn_up": 2**20} if large else {}
        scaled = {
            name: tensor * math.prod(scale for part, scale in scales.items() if part in name)
            for name, tensor in tensors.items()
        }
        model = open_model(tmp_path, metadata, scaled, quantized=quantized)
        rows = stream * scales.get("post_", 1)
        return logits_of(_hi.Engine(model, backend=backend), N_VOCAB, prompt, embeddings=rows)

    for backend in TUNED:
        np.testing.assert_allclose(
            logits(backend, True), logits(backend, False), atol=1e-4, equal_nan=False
        )


@pytest.mark.parametrize("pattern", [2, [True, False, True]])
def test_a_file_may_say_which_layers_have_the_window(tmp_path, pattern):
    metadata, tensors = files.parts("gemma2")
    metadata["gemma2.attention.sliding_window_pattern"] = pattern
    assert errors(open_model(tmp_path, metadata, tensors), "gemma2").max() < TOLERANCE


WRONG_SETTINGS = [
    ("llama2-linear", "rope.scaling.factor", None),
    ("mistral-window", "attention.sliding_window", 41),
    ("mistral-window", "attention.sliding_window", 39),
    ("mixtral", "expert_weights_norm", False),
    ("qwen2.5-yarn", "rope.scaling.type", "linear"),
    ("qwen2.5-yarn", "rope.scaling.yarn_attn_factor", 1.0),
    ("qwen2.5-yarn", "rope.scaling.yarn_truncate", False),
    ("qwen3-yarn", "rope.scaling.yarn_beta_fast", None),
    ("qwen3-yarn", "rope.scaling.yarn_beta_slow", None),
    ("qwen3-moe", "expert_used_count", 4),
    ("gemma2", "attn_logit_softcapping", None),
    ("gemma2", "final_logit_softcapping", None),
    ("gemma2", "attention.sliding_window_pattern", [False, True, False]),
    ("gemma2-27b", "attention.scale", 32**-0.5),
    ("gemma3", "attention.sliding_window_pattern", 5),
    ("gemma3", "rope.freq_base_swa", 500.0),
    ("phi3-longrope", "rope.scaling.attn_factor", None),
    ("phi3-longrope", "rope.scaling.original_context_length", 512),
    ("phi3-longrope-short", "rope.scaling.original_context_length", 63),
    ("glm4-0414", "rope.dimension_count", 4),
    ("deepseek-v2", "expert_group_count", None),
    ("deepseek-v2", "rope.scaling.yarn_log_multiplier", None),
    ("deepseek-v3", "expert_gating_func", 1),
    ("deepseek-v3", "expert_group_used_count", 3),
    ("deepseek-v3", "expert_weights_scale", None),
]


@pytest.mark.parametrize(("case", "name", "value"), WRONG_SETTINGS, ids=str)
def test_the_records_tell_a_wrong_rule_from_the_right_one(tmp_path, case, name, value):
    metadata, tensors = files.parts(case)
    metadata[f"{metadata['general.architecture']}.{name}"] = value
    assert errors(open_model(tmp_path, metadata, tensors), case).max() > 3 * TOLERANCE


@pytest.mark.parametrize("quantized", [None, "."], ids=["F32", "Q8_0"])
@pytest.mark.parametrize("case", UNLIKE)
def test_logits_do_not_depend_on_chunks_threads_pages_or_company(tmp_path, case, quantized):
    model = open_model(tmp_path, *files.parts(case), quantized=quantized)
    prompt = random_tokens(300)
    for backend in TUNED:
        alone = logits_of(_hi.Engine(model, backend=backend, threads=1), N_VOCAB, prompt)
        for options in (
            {"batch_tokens": 1, "threads": 1, "page_tokens": 16},
            {"batch_tokens": 23, "threads": 3, "page_tokens": 128},
        ):
            engine = _hi.Engine(model, backend=backend, kv_tokens=1024, **options)
            for seed in (1, 2):
                engine.submit(random_tokens(9, seed), max_tokens=20, ignore_end=True)
            np.testing.assert_array_equal(logits_of(engine, N_VOCAB, prompt), alone)


@pytest.mark.parametrize("case", UNLIKE)
def test_a_later_turn_reuses_its_prefix_and_equals_a_cold_run(tmp_path, case):
    model = open_model(tmp_path, *files.parts(case))
    engine, first = _hi.Engine(model, threads=1), random_tokens(250)
    second = first + tokens_of(generate(engine, first, max_tokens=10)) + random_tokens(9, seed=1)
    generate(engine, random_tokens(80, seed=2), max_tokens=5)
    warm = generate(engine, second, max_tokens=20)
    assert warm[0].reused_tokens >= 256
    cold = generate(_hi.Engine(model, threads=1), second, max_tokens=20)
    assert tokens_of(warm) == tokens_of(cold)


@pytest.mark.parametrize("case", ["gemma3", "deepseek-v3"])
def test_a_seeded_request_is_the_same_among_seven_others(tmp_path, case):
    model = open_model(tmp_path, *files.parts(case))
    options = {"max_tokens": 20, "temperature": 1.0, "ignore_end": True}
    for backend in ("cpu-reference", "auto"):
        engine = _hi.Engine(model, backend=backend, threads=1, kv_tokens=1024)
        alone = tokens_of(generate(engine, random_tokens(12, 3), seed=3, **options))
        ids = [engine.submit(random_tokens(12, i), seed=i, **options) for i in range(8)]
        assert tokens_of(drain(engine)[ids[3]]) == alone


@pytest.mark.parametrize("name", ["blk.1.ffn_gate_inp.weight", "blk.1.ffn_norm.weight"])
def test_a_nan_before_the_router_fails_the_request(tmp_path, name):
    metadata, tensors = files.parts("deepseek-v3")
    tensors[name][:] = np.nan
    engine = _hi.Engine(open_model(tmp_path, metadata, tensors))
    assert [output.finish for output in generate(engine, random_tokens(300))] == ["failed"]


@pytest.mark.slow
def test_the_records_are_current_and_the_converters_own_files_give_every_logit(tmp_path):
    command = [sys.executable, "-m", "tests.engine.families.oracle", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    assert (tmp_path / files.RECORDS.name).read_text() == files.RECORDS.read_text()
    for case in CASES:
        expected = np.load(tmp_path / f"{case}.npy")
        np.testing.assert_allclose(expected[:, files.KEPT], files.expected_logits(case), atol=0.005)
        model = _hi.Model(tmp_path / f"{case}.gguf")
        for backend in _hi.backends():
            assert abs(run(model, case, backend=backend) - expected).max() < 1.5 * TOLERANCE, case
