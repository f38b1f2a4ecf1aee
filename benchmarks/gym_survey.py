"""Which of reasoning-gym's generators a model partly solves, greedily and on validation questions alone.

    python -m benchmarks.gym_survey --model HuggingFaceTB/SmolLM2-135M-Instruct             # at their defaults
    python -m benchmarks.gym_survey --model HuggingFaceTB/SmolLM2-135M-Instruct --preset    # task=gym_small

Both use the preset's template and length of reply. It prints a row of CSV for each generator.
"""

import argparse
import csv
import sys
from importlib.resources import files
from statistics import fmean

from omegaconf import OmegaConf

from harness.config import EngineConfig, LoraConfig, ModelConfig, TaskOptions
from harness.engine.engine import Engine
from harness.engine.sampler import Request
from harness.errors import UserError
from harness.tasks.adapted import AdaptedTasks
from harness.tasks.gym import GymTasks
from harness.training.constant_reply import best_constant_reply
from harness.training.replies import response_to

PRESET = OmegaConf.to_container(OmegaConf.create(files("harness.conf").joinpath("task/gym_small.yaml").read_text()))
_DRAWN_PER_VALIDATION_QUESTION = 10
_LONGEST_MEAN_PROMPT = 512


def measure(engine, generator, count):
    tokenizer = engine.tokenizer
    source = AdaptedTasks(generator, TaskOptions(prompt_template=PRESET["task"]["prompt_template"]), max_steps=0)
    tasks = source.tasks("validation")[:count]
    prompts = [tokenizer.encode_prompt(task.conversation) for task in tasks]
    if fmean(map(len, prompts)) > _LONGEST_MEAN_PROMPT:
        raise UserError(f"not measured: its prompts average more than {_LONGEST_MEAN_PROMPT} tokens")
    limit = PRESET["sampling"]["max_new_tokens"]
    replies = engine.sample([Request(adapter=None, prompt=prompt, max_new_tokens=limit) for prompt in prompts])
    pairs = zip(tasks, replies, strict=True)
    verdicts = source.verify([response_to(task, reply.tokens, reply.truncated, tokenizer) for task, reply in pairs])
    return [
        len(tasks),
        f"{fmean(verdict.grade == 'correct' for verdict in verdicts):.3f}",
        f"{best_constant_reply(source, tasks, tokenizer)['accuracy']:.3f}",
        f"{fmean(reply.truncated for reply in replies):.3f}",
    ]


def main(model, preset, questions):
    from reasoning_gym.factory import DATASETS

    engine = Engine(ModelConfig(name=model), LoraConfig(), EngineConfig())
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["generator", "questions", "accuracy", "constant_accuracy", "cut_off", "note"])
    settings = (
        {key: PRESET["task"][key] for key in ("options", "size")}
        if preset
        else {"size": _DRAWN_PER_VALIDATION_QUESTION * questions}
    )
    for name in PRESET["task"]["name"] if preset else sorted(DATASETS):
        try:
            table.writerow([name, *measure(engine, GymTasks(name=name, **settings), None if preset else questions), ""])
        except UserError as error:
            table.writerow([name, "", "", "", "", error])
        sys.stdout.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--preset", action="store_true")
    parser.add_argument("--questions", type=int, default=10, help="the most for each generator, without --preset")
    main(**vars(parser.parse_args()))
