"""Sampling alone, with no training: the engine's tokens a second at several batch sizes."""

import argparse
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import torch

from benchmarks.workloads import write_model
from harness.config import EngineConfig, LoraConfig, ModelConfig
from harness.engine.engine import Engine
from harness.engine.sampler import Request

ROLLOUTS = 4


def requests(adapters: list, rows: int, prompt_tokens: int, new_tokens: int) -> list[Request]:
    """Each adapter gets an equal share of the rows, and each prompt has four rollouts."""
    rng = Random(0)
    prompts = [tuple(rng.choices(range(1000, 2000), k=prompt_tokens)) for _ in range(rows)]
    settings = {"max_new_tokens": new_tokens, "temperature": 0.8, "top_p": 0.95}
    return [
        Request(adapter=adapters[row * len(adapters) // rows], prompt=prompts[row // ROLLOUTS], seed=(row,), **settings)
        for row in range(rows)
    ]


def seconds_a_token(engine: Engine, batch: list[Request]) -> float:
    """From the first token to the last, so without reading the prompts."""
    generation = engine.start(batch)
    generation.draw()
    began = time.perf_counter()
    while generation.advance() or generation.live:
        generation.draw()
    return (time.perf_counter() - began) / (batch[0].max_new_tokens - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", nargs="+", help="ROWS/ADAPTERS, such as 84/21. 0 adapters is the base model")
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--new-tokens", type=int, default=512)
    parser.add_argument("--dtype", choices=("auto", "bfloat16", "float32"), default="auto")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="engine.compile")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_model(Path(folder), on_gpu=torch.cuda.is_available())
        engine = Engine(
            ModelConfig(name=folder, dtype=options.dtype), LoraConfig(), EngineConfig(compile=options.compile)
        )
    engine.tokenizer.end_tokens = frozenset()
    for batch in options.batches:
        rows, count = map(int, batch.split("/"))
        adapters = [engine.new_adapter(seed) for seed in range(count)] or [None]
        seconds_a_token(engine, requests(adapters, rows, options.prompt_tokens, 3))  # compiles
        seconds = seconds_a_token(engine, requests(adapters, rows, options.prompt_tokens, options.new_tokens))
        print(f"{rows:4} rows, {count:2} adapters: {1000 * seconds:7.2f} ms a token, {rows / seconds:8,.0f} tokens/s")
    for note in engine.notes:
        print(note)


if __name__ == "__main__":
    main()
