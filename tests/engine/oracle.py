"""What transformers makes of page.txt, a model-written page of prose and code.

`make test` has no torch, so it reads a record. To make that again, after `make test-slow`:

    .venv/bin/python -m tests.engine.oracle
"""

import json
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = Path(__file__).with_name("page.txt")
RECORD = PAGE.with_suffix(".json")


def transformers_logits(model, tokens):
    import torch
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        return network(torch.tensor([tokens])).logits[0].numpy()


def make_record():
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(MODEL).encode(PAGE.read_text())
    logits = transformers_logits(MODEL, tokens)
    return {
        "tokens": tokens,
        "top_tokens": logits.argmax(1).tolist(),
        "top_logits": [round(logit, 3) for logit in logits.max(1).tolist()],
    }


if __name__ == "__main__":
    RECORD.write_text(json.dumps(make_record(), separators=(",", ":")) + "\n")
