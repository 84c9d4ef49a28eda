"""Converts a Llama checkpoint in transformers' layout to a GGUF file in llama.cpp's."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy, and so safetensors, the bfloat16 type)
import numpy as np
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from hi import _hi
from hi.errors import HiError, UsageError
from hi.local.convert_vocab import add_vocabulary, pre_tokenizer_name
from hi.local.progress import Meter

Json = dict[str, Any]

QUANTS = {
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "Q4_0": gguf.LlamaFileType.MOSTLY_Q4_0,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
}
_ROWS_AT_ONCE = 1024  # keeps the float32 copies small, whatever the model's size


@dataclass(frozen=True)
class _Tensor:
    file: Path
    source_name: str
    name: str
    shape: tuple[int, ...]

    def format(self, quant: str) -> Format:
        if len(self.shape) == 1:
            return Format.F32
        if self.shape[-1] % 32:
            return Format.F16
        # Four bits in the vocabulary's matrices cost far more quality than they save bytes.
        if quant == "Q4_0" and self.name in ("token_embd.weight", "output.weight"):
            return Format.Q8_0
        return Format[quant]


def choose_quant(quant: str | None) -> str:
    if quant and quant not in QUANTS:
        raise UsageError(
            f"a safetensors repo converts to {', '.join(QUANTS)};"
            f" for {quant}, name a repo of GGUF files"
        )
    return quant or "Q8_0"


def check_supported(checkpoint: Path) -> None:
    """Refuses, from the settings alone, a model whose weights would be downloaded in vain."""
    with _explained():
        config = _read_json(checkpoint / "config.json")
        for setting, value, supported in [
            ("model type", config.get("model_type"), ("llama",)),
            ("activation", config.get("hidden_act", "silu"), ("silu",)),
            ("rope scaling", _rope(config)["rope_type"], ("default", "linear", "llama3")),
            ("quantization", config.get("quantization_config", {}).get("quant_method"), (None,)),
            ("attention_bias", config.get("attention_bias"), (None, False)),
            ("mlp_bias", config.get("mlp_bias"), (None, False)),
        ]:
            if value not in supported:
                raise HiError(f"cannot convert a model with the {setting} {value!r}")
        pre_tokenizer_name(_read_json(checkpoint / "tokenizer.json"))


def convert(checkpoint: Path, out: Path, quant: str, *, name: str, meter: Meter) -> None:
    """Writes `out` and syncs it to disk. On failure, `out` is left incomplete."""
    writer = gguf.GGUFWriter(out, "llama")
    try:
        with _explained():
            config = _read_json(checkpoint / "config.json")
            writer.add_name(name)
            writer.add_file_type(QUANTS[quant])
            writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            _add_settings(writer, config)
            add_vocabulary(writer, checkpoint, config)
            _write_tensors(writer, list(_find_tensors(checkpoint, config)), config, quant, meter)
    finally:
        writer.close()
    _hi.Model(out)  # raises if the weights do not match the settings
    with out.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, SafetensorError) as error:
        raise HiError(f"cannot convert the model, its files are damaged: {error!r}") from error


def _read_json(path: Path) -> Json:
    return dict(json.loads(path.read_bytes()))


def _head_dim(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: Json) -> Json:
    """The rope settings as transformers 5 names them; version 4 kept them in two keys."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = config.get("rope_theta", 10000)
    return {"rope_theta": base, "rope_type": rope.get("type", "default"), **rope}


def _add_settings(writer: gguf.GGUFWriter, config: Json) -> None:
    rope, heads = _rope(config), config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(_head_dim(config))
    writer.add_value_length(_head_dim(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_dimension_count(_head_dim(config))
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])


def _llama3_divisors(rope: Json, head_dim: int) -> NDArray[np.float32]:
    """Llama 3.1 slows its long wavelengths by `factor`, keeps the short, and blends between."""
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _find_tensors(checkpoint: Path, config: Json) -> Iterator[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(checkpoint.glob("model*.safetensors")):
        with safe_open(file, "numpy") as tensors:
            for source in tensors.keys():  # noqa: SIM118  (it is not a mapping)
                if source.endswith("rotary_emb.inv_freq"):
                    continue
                if not (name := names.get_name(source, try_suffixes=(".weight",))):
                    raise HiError(f"cannot convert a model with the tensor {source!r}")
                yield _Tensor(file, source, name, tuple(tensors.get_slice(source).get_shape()))


def _write_tensors(
    writer: gguf.GGUFWriter, tensors: list[_Tensor], config: Json, quant: str, meter: Meter
) -> None:
    rope, head_dim = _rope(config), _head_dim(config)
    divisors = _llama3_divisors(rope, head_dim) if rope["rope_type"] == "llama3" else None
    for tensor in tensors:
        format = tensor.format(quant)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, format)
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.uint8), math.prod(shape), format)
    if divisors is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    done, total = 0, sum(math.prod(tensor.shape) for tensor in tensors)
    meter(done, total)
    for tensor in tensors:
        writer.write_tensor_data(_encode(tensor, quant, head_dim))
        done += math.prod(tensor.shape)
        meter(done, total)
    if divisors is not None:
        writer.write_tensor_data(divisors)


def _encode(tensor: _Tensor, quant: str, head_dim: int) -> NDArray[Any]:
    with safe_open(tensor.file, "numpy") as tensors:
        rows = np.atleast_2d(tensors.get_tensor(tensor.source_name))
    if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
        # transformers turns element i of a head with i + head_dim / 2; GGUF puts them side by side.
        rows = rows.reshape(-1, 2, head_dim // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
    parts = np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE))
    return np.concatenate(
        [gguf.quantize(p.astype(np.float32), tensor.format(quant)) for p in parts]
    )
