"""What llama-bench measures, for hi: python -m benchmarks.hi_bench GGUF THREADS PREFILL DECODE

It loads all that `hi-local serve` loads, so its peak memory is that of a server with this context.
"""

import json
import random
import sys
import time
from pathlib import Path

import hi.local.server  # noqa: F401
from hi import _hi
from hi.local.chat import ChatModel


def seconds(engine: _hi.Engine, prompt_tokens: int, reply_tokens: int) -> float:
    prompt = random.choices(range(100, 10_000), k=prompt_tokens)  # new, so no page is reused
    start = time.perf_counter()
    engine.submit(prompt, max_tokens=reply_tokens, ignore_end=True)
    while not any(output.finish for output in engine.step()):
        pass
    return time.perf_counter() - start


def main(path: str, *numbers: str) -> None:
    threads, prefill, decode = map(int, numbers)
    model = ChatModel(Path(path), threads=threads, context=prefill + 1)  # llama-bench's KV size
    seconds(model.engine, prefill, 1)  # llama-bench warms up in the same way
    speeds = prefill / seconds(model.engine, prefill, 1), decode / seconds(model.engine, 1, decode)
    print(json.dumps([{"avg_ts": speed} for speed in speeds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
