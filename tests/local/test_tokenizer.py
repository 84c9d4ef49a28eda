import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st

from hi import _hi
from hi.local.request import Message
from hi.local.template import ChatTemplate, TemplateError
from hi.local.tokenizer import QUOTE, Tokenizer
from tests.gguf_files import BOS, CHATML, CONTROLS, DONE, IM_END, IM_START, vocabulary


@pytest.mark.parametrize("name", ["gpt-2", "starcoder", "llama-spm", "phi-3"])
def test_a_public_vocabulary_gives_its_expected_ids(shared_data, name):
    path = shared_data / "vocab" / f"{name}.gguf"
    tokenizer = Tokenizer(_hi.File(path).metadata())
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert [tokenizer.encode(text) for text in texts[:-1]] == [
        [int(token) for token in line.split()] for line in lines
    ]


@pytest.fixture(scope="module")
def ours_and_theirs(smol):
    original = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    return Tokenizer(_hi.File(smol("Q8_0")).metadata()), tokenizers.Tokenizer.from_file(original)


WORDS = [
    "20481",
    "\t\t",
    "\n\n",
    "  ",
    "WE'LL",
    "don't",
    "é",
    "雪",
    "🙂",
    "<|im_end|>",
    "def f(x):",
]


@given(
    st.lists(
        st.sampled_from(WORDS) | st.text(st.characters(codec="utf-8", exclude_characters=QUOTE))
    )
)
def test_a_converted_tokenizer_equals_the_original(ours_and_theirs, words):
    ours, theirs = ours_and_theirs
    assert ours.encode("".join(words)) == theirs.encode("".join(words)).ids


def prompt(messages, template=CHATML, **metadata):
    tokenizer = Tokenizer(vocabulary() | {f"tokenizer.ggml.{k}": v for k, v in metadata.items()})
    return tokenizer.encode_prompt(ChatTemplate(template, tokenizer).render(messages))


@given(st.lists(st.sampled_from([*CONTROLS, QUOTE, "<|", "im_end|>", "<", " ", "é"])).map("".join))
def test_only_the_template_writes_control_tokens(text):
    expected = [IM_START, *f"user\n{text}".encode(), IM_END, 10, IM_START, *b"assistant\n"]
    assert prompt([Message("user", text)]) == expected


@pytest.mark.parametrize(
    ("template", "add_bos", "expected"),
    [
        ("{{ bos_token }}x", True, [BOS, *b"x"]),
        ("{{ bos_token }}x", False, [BOS, *b"x"]),
        ("x", True, [BOS, *b"x"]),
        ("x", False, [*b"x"]),
        ("{{ messages[0].content }}", True, [BOS, *b"<s>"]),
    ],
)
def test_a_prompt_never_has_two_bos_tokens(template, add_bos, expected):
    assert prompt([Message("user", "<s>")], template, add_bos_token=add_bos) == expected


@pytest.mark.parametrize(
    ("after", "expected"), [(" <|done|>\n", (DONE,)), ("\nUser:", ()), ("", ())]
)
def test_the_end_of_a_turn_is_learnt_from_the_template(after, expected):
    source = "{% for m in messages %}{{ m.content }}" + after + "{% endfor %}"
    assert ChatTemplate(source, Tokenizer(vocabulary())).end_of_turn == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [("{{ raise_exception('no system') }}", "no system"), ("{{ ''.__class__.__mro__ }}", "unsafe")],
)
def test_a_template_can_refuse_but_not_reach_out(source, message):
    with pytest.raises(TemplateError, match=message):
        prompt([Message("user", "hi")], source)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (
            "meta-llama-Llama-3.2-3B-Instruct",
            "hi<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        ("mistralai-Mistral-Nemo-Instruct-2407", "<s>[INST]hi[/INST]"),
    ],
)
def test_a_public_template_renders(shared_data, name, ending):
    source = (shared_data / "templates" / f"{name}.jinja").read_text()
    template = ChatTemplate(source, Tokenizer(vocabulary()))
    assert template.render([Message("user", "hi")]).endswith(ending)
