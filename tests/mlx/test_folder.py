"""All that happens before MLX is imported: reading a folder, the memory guard, and downloads."""

import json
import sys

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from hi.cli.local import main
from hi.errors import HiError, UsageError
from hi.local.chat import ChatModel
from hi.local.inspection import inspect
from hi.local.mlx.guard import ALLOW, BYTES, FRACTION, Guard, OversizeError
from hi.local.mlx.model import MlxModel
from hi.local.mlx.plan import Footprint, plan
from tests.conformance.tiny import DONE, EOS, IM_END, IM_START, N_VOCAB
from tests.gguf_files import write_llama
from tests.local.conftest import hub, hub_env  # noqa: F401
from tests.local.fake_hub import pull
from tests.local.serving import assert_one_error_line, hi_local
from tests.mlx.folders import change, write_tiny

GB = 10**9


@pytest.fixture
def folder(tmp_path):
    return write_tiny(tmp_path / "tiny")


@pytest.fixture(autouse=True)
def without_mlx(monkeypatch):
    """Importing it fails here, so any other error comes before MLX would have started."""
    monkeypatch.setitem(sys.modules, "mlx", None)
    for name in (ALLOW, BYTES, FRACTION):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("env", "limit"),
    [({}, 70 * GB), ({FRACTION: ".5"}, 50 * GB), ({BYTES: "1000", FRACTION: "0.5"}, 1000)],
)
def test_the_guard_lets_through_what_is_within_its_limit(env, limit):
    Guard.of(env | {ALLOW: "0"}, 100 * GB).check("m", limit)
    with pytest.raises(OversizeError, match=f"m has .* of weights, over .*{ALLOW}=1"):
        Guard.of(env, 100 * GB).check("m", limit + 1)
    Guard.of(env | {ALLOW: "1"}, 100 * GB).check("m", 500 * GB)


@pytest.mark.parametrize(
    ("name", "value"),
    [(BYTES, "24GB"), (BYTES, "0"), (FRACTION, "70"), (FRACTION, "nan"), (ALLOW, "maybe")],
)
def test_a_mistyped_limit_is_refused(name, value):
    with pytest.raises(UsageError, match=f"{name} must be .*'{value}'"):
        Guard.of({name: value}, GB)


def test_an_oversized_model_is_refused_before_mlx_starts(folder, monkeypatch):
    monkeypatch.setenv(BYTES, "1000")
    with pytest.raises(OversizeError, match=r"over MLX's memory limit of 1\.0 kB"):
        MlxModel(folder).start()
    monkeypatch.setenv(ALLOW, "1")
    with pytest.raises(HiError, match=r"MLX is not installed.*\[mlx\]"):
        MlxModel(folder).start()


def test_the_cache_takes_what_the_weights_leave():
    def sizes(room, context=0, kv_tokens=0, *, is_lifted=False, gpu_bytes=None):
        footprint = Footprint(weight_bytes=GB, token_bytes=1000, state_bytes=300_000)
        budget = Guard(GB + room * 256_000, is_lifted)
        return plan(footprint, budget, 32_768, context, kv_tokens, 4, gpu_bytes)

    assert sizes(10_000) == (32_768, 4 * 130, 2)
    assert sizes(42) == (40 * 256, 42, 2)
    assert sizes(42, context=300) == (300, 4 * 4, 2)
    assert sizes(42, kv_tokens=1000) == (1000, 6, 2)
    assert sizes(-5, is_lifted=True) == (4096, 18, 2)
    assert sizes(10_000, gpu_bytes=GB + 42 * 256_000) == sizes(42)
    assert sizes(10_000, gpu_bytes=GB) == (4096, 18, 2)
    for room, context, count in [(17, 0, 4096), (42, 20_000, 20_000)]:
        with pytest.raises(OversizeError, match=f"cache of {count} tokens.*--ctx-size"):
            sizes(room, context)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cpu"}, "is an MLX model; --backend cpu runs GGUF files"),
        ({"page_tokens": 64}, "--kv-page-size does not apply to MLX"),
        ({"context": 513}, "context is 513; it must lie between 1 and 512"),
        ({"memory": 1000}, "more than --memory allows"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(folder, options, message):
    with pytest.raises(HiError, match=message):
        MlxModel(folder).start(**options)


@pytest.mark.parametrize("flag", ["--gpu-layers", "--device"])
def test_a_refusal_names_the_flag_that_was_typed(folder, flag):
    result = hi_local("serve", folder, "--port", 0, flag, 0)
    assert_one_error_line(result, f"{flag} does not apply to MLX", status=2)


def test_a_gguf_file_is_not_for_mlx(tmp_path):
    with pytest.raises(UsageError, match="not a GGUF file"):
        ChatModel(write_llama(tmp_path / "m.gguf"), backend="mlx")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", {"model_file": "own.py"}, "own code, which hi never does"),
        ("config.json", {"model_type": "..own"}, "no usable model_type"),
        ("config.json", {"vocab_size": 9}, f"has {N_VOCAB} tokens, but the model only 9"),
        ("config.json", {"vocab_size": 10**12}, "over the limit"),
        ("config.json", b"{", "config.json is not valid JSON"),
        ("config.json", b"[]", "config.json is not a JSON object"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "'Unigram'; only BPE"),
        ("tokenizer.json", {"decoder": {"type": "WordPiece"}}, "neither byte-level nor"),
        ("tokenizer.json", {"normalizer": {"type": "?"}}, "tokenizer.json is damaged"),
        ("chat_template.jinja", b"\xff", "cannot read chat_template.jinja"),
        ("model.safetensors", None, r"no model\*.safetensors"),
        ("model.safetensors", slice(-9), "cannot read model.safetensors"),
    ],
)
def test_a_folder_that_cannot_be_served_is_refused_with_the_cause(folder, file, content, message):
    path = folder / file
    match content:
        case None:
            path.unlink()
        case dict():
            change(path, **content)
        case _:
            path.write_bytes(path.read_bytes()[content] if isinstance(content, slice) else content)
    with pytest.raises(HiError, match=f"cannot load {folder}: .*{message}"):
        MlxModel(folder)


def test_a_missing_shard_is_named(folder):
    (folder / "model.safetensors").rename(folder / "model-00001-of-00002.safetensors")
    with pytest.raises(HiError, match="lacks model-00002-of-00002"):
        MlxModel(folder)


def test_a_template_is_found_wherever_transformers_keeps_it(folder):
    named = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]
    change(folder / "tokenizer_config.json", chat_template=named)
    assert MlxModel(folder).chat_template == "b"
    (folder / "chat_template.jinja").write_text("c")
    assert MlxModel(folder).chat_template == "c"


def test_end_tokens_and_banned_ones_come_from_the_configs(folder):
    change(folder / "config.json", text_config={"eos_token_id": DONE})
    generation = {"eos_token_id": [IM_END, 10**6], "suppress_tokens": [7]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    tokenizer = MlxModel(folder).tokenizer
    assert (tokenizer.ends, tokenizer.banned) == ([EOS, IM_END, DONE], [7])


def test_packed_weights_are_counted_as_their_parameters(folder):
    shapes = {"weight": (8, 16), "scales": (8, 2), "biases": (8, 2)}
    tensors = {f"{layer}.{k}": np.zeros(shape) for layer in "ab" for k, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    change(folder / "config.json", quantization={"group_size": 64, "b": {"group_size": 32}})
    assert MlxModel(folder).n_parameters == 8 * 128 + 8 * 64


def sentencepiece(style):
    """The three ways in which transformers writes such a tokenizer."""
    names = ["<s>", "</s>", "<|end|>", *(f"<0x{n:02X}>" for n in range(256)), *"▁ab", "▁a", "ab"]
    bpe = models.BPE(
        {n: at for at, n in enumerate(names)}, [("▁", "a"), ("a", "b")], byte_fallback=True
    )
    tokenizer, spaces = tokenizers.Tokenizer(bpe), normalizers.Replace(" ", "▁")
    if style == "first":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁")] * (style == "always") + [spaces]
        )
    strip = [decoders.Strip(" ", 1)] * (style != "never")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    tokenizer.add_special_tokens(
        [tokenizers.AddedToken(n, normalized=False, rstrip="|" in n) for n in names[:3]]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


@pytest.mark.parametrize("style", ["bytes", "always", "first", "never"])
def test_text_gets_the_ids_that_the_tokenizers_library_gives(folder, style):
    if style != "bytes":
        sentencepiece(style).save(str(folder / "tokenizer.json"))
        change(folder / "config.json", vocab_size=300)
    ours = MlxModel(folder).tokenizer
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in ("ab a~~ 雪\n", " ab", "ab</s>ab</s> ab", "</s>a<|end|>\n b<|im_end|>"):
        assert ours.encode_prompt(text) == theirs.encode(text).ids
    said = b"".join(map(ours.output_bytes, ours.encode_prompt(ours.quote("a </s> 雪"))))
    assert said.decode() == " " * ours.adds_space + "a </s> 雪"


def test_inspect_and_tokenize_need_no_mlx(folder, capsys):
    assert main(["tokenize", str(folder), "a<|im_start|>"]) == 0
    assert capsys.readouterr().out == f"97 {IM_START}\n"
    assert main(["inspect", str(folder), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["architecture"], report["trained_context"]) == ("llama", 512)
    assert (report["runs"], "MLX is not installed" in report["reason"]) == (False, True)


def test_an_inspection_refuses_options_that_mlx_cannot_take(folder):
    assert "between 1 and 512" in inspect(folder, context=513)["reason"]
    assert "--kv-type does not apply" in inspect(folder, kv_type="q8_0")["reason"]
    assert "MLX is not installed" in inspect(folder, context=512, kv_tokens=1024)["reason"]


def test_mlx_is_asked_for_before_any_download(capsys, monkeypatch):
    monkeypatch.setattr("hi.local.store.pull", None)
    assert main(["serve", "acme/model", "--backend", "mlx", "--port", "0"]) == 1
    assert "MLX is not installed" in capsys.readouterr().err


def test_a_repo_for_mlx_is_stored_without_its_code_unless_it_is_oversized(folder, hub, hub_env):  # noqa: F811
    read = {file.name: file.read_bytes() for file in folder.iterdir()}
    hub.files, hub.tags = (
        read | {"own.py": b"1", "weights.bin": b"2", "4bit/config.json": b"3"},
        ["mlx"],
    )
    refused = hi_local("pull", "-q", "acme/model:mlx", env=hub_env | {BYTES: "1000"})
    assert_one_error_line(refused, "acme/model has .* over MLX's memory limit")
    assert hub.downloads == []

    stored = pull(hub_env)
    assert sorted(hub.downloads) == sorted(read)
    assert {name: (stored / name).read_bytes() for name in read} == read
    [listed] = json.loads(hi_local("list", "--json", env=hub_env).stdout)
    size = sum(map(len, read.values()))
    assert listed == {
        "name": "acme/model:MLX",
        "path": str(stored),
        "bytes": size,
        "is_default": True,
    }
    assert hi_local("rm", "acme/model", env=hub_env).returncode == 0
    assert [each.name for each in stored.parent.iterdir()] == ["lock"]
