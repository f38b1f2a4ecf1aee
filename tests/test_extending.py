"""The manual's example of a user's own configs, the Python API, and what the wheel carries."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import harness_process, on_own_task, rows

from harness import api

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs/extending.md").read_text()


def test_the_manuals_command_trains_a_users_arm_judge_task_and_objective(llama, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    command = shlex.split(re.search(r"^harness (run .*?[^\\])\n", MANUAL, re.M | re.S)[1].replace("\\\n", ""))
    assert harness_process(*command, *on_own_task(llama, "out"), cwd=tmp_path).wait() == 0
    run = tmp_path / "out/push_pull-seed0"
    assert rows(run, "steps")[0]["losses"]["discourage"] > 0
    assert rows(run, "rollouts")[0]["prompt"].endswith("backwards.")


def test_the_manuals_notebook_does_the_same(llama, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run, names = api.run, {}
    monkeypatch.setattr(api, "run", lambda *given, **options: run(*given, *on_own_task(llama, "x"), **options))
    exec(re.search(r"```python\n(from harness import api.*?)```", MANUAL, re.S)[1], names)
    assert api.results(names["sweep"])[["arm", "seeds"]].to_numpy().tolist() == [["push_pull", 2], ["grpo", 2]]
    assert names["page"].is_file()
    with pytest.raises(api.UserError, match=r"train\.steps"):
        run("train.steps=0", out="y")


def test_the_wheel_carries_every_module_config_and_template(tmp_path):
    folders = ("harness", "analysis", "conf", "experiments", "hydra_plugins")
    for name in folders:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    wanted = {
        path.relative_to(tmp_path).as_posix() if name.startswith("h") else f"harness/{path.relative_to(tmp_path)}"
        for name in folders
        for path in (tmp_path / name).rglob("*")
        if path.suffix in (".py", ".yaml", ".html") and "search" not in path.parts  # its candidates need a checkout
    }
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "."], cwd=tmp_path, check=True)
    assert wanted <= set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
