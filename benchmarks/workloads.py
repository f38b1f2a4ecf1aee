"""The work that both sides of a benchmark do: models, prompts, lengths and rewards."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

from harness.judges import Coin
from harness.records import Grade, Judgement, Task
from harness.tasks import TaskSource

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN_1_5B_SHAPE = {
    "vocab_size": 151936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
NEVER_SAID = "<issue_closed>"


@dataclass(frozen=True)
class Workload:
    prompts: int
    new_tokens: int
    sweep_runs: int
    steps: int
    humaneval: bool = False
    on_gpu: bool = False
    k: int = 4


WORKLOADS = {
    "short": Workload(prompts=4, new_tokens=24, sweep_runs=7, steps=7),
    "long_replies": Workload(prompts=4, new_tokens=256, sweep_runs=7, steps=3),
    "long_prompts": Workload(prompts=4, new_tokens=24, sweep_runs=7, steps=4, humaneval=True),
    "long_both": Workload(prompts=4, new_tokens=256, sweep_runs=7, steps=2, humaneval=True),
    "gpu": Workload(prompts=1, new_tokens=512, sweep_runs=21, steps=3, on_gpu=True),
}


def half_correct(k, rng):
    """Random rewards that are never all equal, so that every group trains on both sides."""
    return rng.sample([index % 2 for index in range(k)], k)


@dataclass
class HalfCorrect(Coin):
    def judge(self, rollouts, truth, rng):
        k = 1 + max(rollout.sample for rollout in rollouts)
        rewards = [reward for _ in rollouts[::k] for reward in half_correct(k, rng)]
        return [Judgement(grade=Grade.CORRECT if reward else Grade.WRONG, reason="random") for reward in rewards]


@dataclass
class HumanEvalPrompts(TaskSource):
    """For their lengths alone. Nothing is run or graded."""

    path: str

    def __post_init__(self):
        with gzip.open(self.path, "rt", encoding="utf-8") as file:
            rows = [json.loads(line) for line in file]
        self._tasks = [Task(id=row["task_id"], prompt=row["prompt"], answer="", solution="") for row in rows]

    def tasks(self, split):
        return self._tasks if split == "train" else []

    def verify(self, responses):
        return [Judgement(grade=Grade.AMBIGUOUS, reason="not graded") for _ in responses]


def write_model(folder: Path, on_gpu: bool) -> None:
    """A model whose end token does not come up, so that every reply has the full length."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast, Qwen2Config, logging

    logging.disable_progress_bar()
    if on_gpu:
        torch.manual_seed(0)
        with torch.device("cuda"):
            model = AutoModelForCausalLM.from_config(Qwen2Config(**QWEN_1_5B_SHAPE), dtype=torch.bfloat16)
        letters = sorted(pre_tokenizers.ByteLevel.alphabet())
        # Without digits, or the answer reader would weigh every token of a reply as a number.
        spelling = str.maketrans("0123456789", "abcdefghij")
        fillers = [f"Ġw{index}".translate(spelling) for index in range(model.config.vocab_size - len(letters) - 1)]
        bytewise = Tokenizer(models.BPE({token: i for i, token in enumerate([*letters, *fillers, NEVER_SAID])}, []))
        bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(False)
        bytewise.decoder = decoders.ByteLevel()
        template = "{% for message in messages %}{{ message.role }}: {{ message.content + '<|im_end|>' }}{% endfor %}"
        template += "{% if add_generation_prompt %}assistant: {% endif %}"
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytewise, chat_template=template)
    else:
        model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.bfloat16)
        tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    # The token with which a template closes the model's turn would end a reply too.
    closing = f"+ ('{NEVER_SAID}' if message['role'] == 'assistant' else '<|im_end|>')"
    tokenizer.chat_template = tokenizer.chat_template.replace("+ '<|im_end|>'", closing)
    tokenizer.eos_token = tokenizer.pad_token = NEVER_SAID
    for config in (model.config, model.generation_config):
        config.eos_token_id = config.pad_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    del model
    torch.cuda.empty_cache()
