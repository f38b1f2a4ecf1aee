"""Decoding on the CPU against llama.cpp's `llama-batched-bench`, in turns, at the same precision and batch sizes."""

import argparse
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import torch
from transformers import AutoModelForCausalLM

from benchmarks.decoding import requests, seconds_a_token
from benchmarks.workloads import SMOLLM2
from harness.config import EngineConfig, LoraConfig, ModelConfig
from harness.engine.engine import Engine

PROMPT_TOKENS = 64
NEW_TOKENS = 64


def write_gguf(path: Path, dtype: str) -> None:
    """Fit for timing alone: it has no tokenizer, and its heads are not reordered for llama.cpp's rotation."""
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        kind = gguf.GGMLQuantizationType["BF16" if dtype == "bfloat16" and weight.ndim == 2 else "F32"]
        values = gguf.quants.quantize(weight.detach().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def their_rate(program: Path, model: Path, rows: int) -> float:
    sizes = {"-npp": PROMPT_TOKENS, "-ntg": NEW_TOKENS, "-npl": rows, "-c": 256 * rows, "-t": torch.get_num_threads()}
    arguments = [str(each) for pair in sizes.items() for each in pair]
    command = [program, "-m", model, "--output-format", "jsonl", *arguments]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return next(json.loads(line)["speed_tg"] for line in lines if line.startswith("{"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="llama-batched-bench")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    options = parser.parse_args()
    engine = Engine(ModelConfig(name=SMOLLM2, device="cpu", dtype=options.dtype), LoraConfig(), EngineConfig())
    engine.tokenizer.end_tokens = frozenset()
    with TemporaryDirectory() as folder:
        model = Path(folder, "model.gguf")
        write_gguf(model, options.dtype)
        for rows in options.rows:
            theirs = their_rate(options.program, model, rows)
            ours = rows / seconds_a_token(engine, requests([None], rows, PROMPT_TOKENS, NEW_TOKENS))
            print(f"{rows:4} rows: {ours:6.0f} tokens/s, llama.cpp {theirs:6.0f}, {ours / theirs:.2f}x", flush=True)


if __name__ == "__main__":
    main()
