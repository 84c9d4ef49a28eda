"""Small GGUF files for tests, written with the `gguf` package."""

from itertools import pairwise

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf.vocab import bytes_to_unicode

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# Tokens 0 to 255 are the bytes; these follow.
CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|done|>"]
BOS, EOS, IM_START, IM_END, DONE = range(256, 256 + len(CONTROLS))
N_VOCAB = 256 + len(CONTROLS) + 1  # and one for the single merge, "~~"


def write_gguf(path, metadata, tensors, architecture="llama"):
    """A tensor is a float32 array, or a (format, bytes of each row) pair."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        if tensor is not None:
            format, data = tensor if isinstance(tensor, tuple) else (None, tensor)
            writer.add_tensor(name, data, raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def vocabulary():
    spelling = bytes_to_unicode()
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": [*(spelling[byte] for byte in range(256)), *CONTROLS, "~~"],
        "tokenizer.ggml.token_type": [1] * 256 + [3] * len(CONTROLS) + [1],
        "tokenizer.ggml.merges": ["~ ~"],
        "tokenizer.ggml.bos_token_id": BOS,
        "tokenizer.ggml.eos_token_id": EOS,
        "tokenizer.chat_template": CHATML,
    }


def llama_parts(*, width=64, hidden=96, layers=2, heads=4, kv_heads=2, head_dim=16, context=512):
    """The metadata and tensors of a Llama with seeded random weights."""
    rng = np.random.default_rng(0)

    def matrix(rows, columns):
        return rng.standard_normal((rows, columns), np.float32) * np.float32(1.5 / columns**0.5)

    def gain():
        return rng.uniform(0.5, 1.5, width).astype(np.float32)

    metadata = vocabulary() | {
        "llama.embedding_length": width,
        "llama.feed_forward_length": hidden,
        "llama.block_count": layers,
        "llama.context_length": context,
        "llama.attention.head_count": heads,
        "llama.attention.head_count_kv": kv_heads,
        "llama.attention.key_length": head_dim,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    tensors = {
        "token_embd": matrix(N_VOCAB, width),
        "output_norm": gain(),
        "output": matrix(N_VOCAB, width),
    }
    for i in range(layers):
        tensors |= {
            f"blk.{i}.attn_norm": gain(),
            f"blk.{i}.attn_q": matrix(heads * head_dim, width),
            f"blk.{i}.attn_k": matrix(kv_heads * head_dim, width),
            f"blk.{i}.attn_v": matrix(kv_heads * head_dim, width),
            f"blk.{i}.attn_output": matrix(width, heads * head_dim),
            f"blk.{i}.ffn_norm": gain(),
            f"blk.{i}.ffn_gate": matrix(hidden, width),
            f"blk.{i}.ffn_up": matrix(hidden, width),
            f"blk.{i}.ffn_down": matrix(width, hidden),
        }
    return metadata, {f"{name}.weight": tensor for name, tensor in tensors.items()}


def write_llama(path, metadata=None, tensors=None, *, quantized=False, **sizes):
    """`metadata` and `tensors` replace the usual entries; None removes one."""
    usual_metadata, usual = llama_parts(**sizes)
    for name, tensor in usual.items():
        if quantized and tensor.ndim == 2:
            usual[name] = Format.Q8_0, gguf.quantize(tensor, Format.Q8_0)
    return write_gguf(path, usual_metadata | (metadata or {}), usual | (tensors or {}))


def write_parrot(path, tokens, metadata=None, **sizes):
    """A model that answers a prompt ending in a newline with `tokens`.

    Its layers add nothing, and each token predicts the next, so none may come twice, except that
    repeating one at the end makes it loop for ever.
    """
    width = 288
    _, tensors = llama_parts(width=width, **sizes)
    tensors = {name: np.zeros_like(t) if t.ndim == 2 else None for name, t in tensors.items()}
    tensors = {name: t for name, t in tensors.items() if t is not None}
    tensors["token_embd.weight"] = np.eye(N_VOCAB, width, dtype=np.float32)
    assert len(set(tokens[:-1])) == len(tokens) - 1
    for before, after in pairwise([ord("\n"), *tokens]):
        tensors["output.weight"][after, before] = 100
    return write_llama(path, metadata, tensors, width=width, **sizes)
