"""Runs the tutorial as it is written, with a tiny model and few steps."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
from support import harness

from harness import api

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_page_shows_the_files_as_they_are():
    assert (ROOT / "examples/tutorial/problems.csv").read_text().startswith(blocks("csv")[0])
    assert (ROOT / "examples/tutorial/rewards.py").read_text() == blocks("python")[0]


def test_its_commands_and_script_run(llama, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples/tutorial", tmp_path / "examples/tutorial")
    monkeypatch.chdir(tmp_path)
    small = [f"model.name={llama}", "train.steps=2", "eval.limit=6", "wandb.mode=disabled"]
    commands = [shlex.split(line) for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    assert [command[:2] for command in commands] == [["harness", name] for name in ("plan", "run", "eval", "export")]
    for _, name, *arguments in commands:
        assert harness(name, *arguments, *(small if name in ("plan", "run") else ())) == 0
    assert "pass@4" in capsys.readouterr().out
    results = pd.read_csv("runs/tutorial/report/results.csv")
    assert list(results["arm"]) == ["grpo", "random_reward"] and results["reward"].notna().all()
    assert list(pd.read_csv("runs/tutorial/report/reward_functions.csv")["function"]) == ["correct", "tidy"] * 2
    assert Path("runs/tutorial-model/model.safetensors").is_file()

    monkeypatch.setattr(api, "run", partial(api.run, f"model.name={llama}", "wandb.mode=disabled"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    exec(blocks("python")[1], {})
    assert "cold_reward" in capsys.readouterr().out
