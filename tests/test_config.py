"""Config groups, the errors for bad ones, and `harness plan`."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import composed, harness, harness_process

from harness.commands.hydra_app import Command
from harness.sweep import packs
from harness.sweep.liveness import refusal

ROOT = Path(__file__).parents[1]
GROUP_OPTIONS = [f"{path.parent.name}={path.stem}" for path in sorted(ROOT.glob("conf/*/*.yaml"))]
EXPERIMENTS = [f"experiment={path.stem}" for path in sorted(ROOT.glob("experiments/*.yaml"))]
MIXTURES = {
    "default": (0.1, 1, 1, 0.5, 0.05),
    "sft_only": (1, 0, 0, 0, 0),
    "coh_heavy": (0.5, 2, 0.5, 0, 0.05),
    "kto_only": (0, 0, 1, 0, 0.05),
    "unlike_heavy": (0.5, 0, 0, 1.5, 0.05),
    "kl_strong": (0.1, 1, 1, 0.5, 0.5),
    "no_kl": (0.1, 1, 1, 0.5, 0),
    "buggy": (0.1, 1, 1, 0.5, 0.05),
    "no_unlike": (0.1, 1, 1, 0, 0.05),
    "unlike_enabled": (0.1, 1, 1, 0.5, 0.05),
}


@pytest.fixture(autouse=True)
def _in_scratch_without_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(packs, "Engine", lambda *_: pytest.fail("a model was loaded"))


@pytest.mark.parametrize("option", GROUP_OPTIONS + EXPERIMENTS)
def test_every_shipped_config_composes_and_may_run(option):
    needs = {"judge=teacher": ["judge.model=m"], "task=file": ["task.path=t.csv"], "task=gym": ["task.name=gcd"]}
    setups = composed(*["arm=sft_only"] * option.startswith("judge"), option, *needs.get(option, []))
    assert setups
    assert [refusal(setup) for setup in setups] == [None] * len(setups)


def test_mixture_is_the_ten_arms_and_three_controls_by_three_seeds_in_one_folder():
    configs = [setup.config for setup in composed("-m", "experiment=mixture")]
    arms = [*MIXTURES, "grpo", "random_reward", "sft_reference"]
    assert [(config.arm.name, config.seed) for config in configs] == [(arm, s) for arm in arms for s in range(3)]
    assert len({config.out for config in configs}) == 1
    for config in configs[:30]:
        assert (
            tuple(config.arm.weights[name] for name in ("sft", "coh", "kto", "unlike", "kl"))
            == MIXTURES[config.arm.name]
        )


def test_the_default_out_is_one_folder_even_if_the_clock_moves_on(monkeypatch):
    prepare = Command.prepare
    monkeypatch.setattr(Command, "prepare", lambda *given: (prepare(*given), time.sleep(1.05))[0])
    assert len({setup.config.out for setup in composed("-m", "arm=default,grpo")}) == 1


def test_the_manuals_own_arm_composes(tmp_path):
    example = (ROOT / "docs/extending.md").read_text().partition("```yaml\n")[2].partition("```")[0]
    (tmp_path / "mine/arm").mkdir(parents=True)
    (tmp_path / "mine/arm/gentle.yaml").write_text(example)
    [setup] = composed("--config-dir", "mine", "arm=gentle")
    assert (setup.config.arm.name, setup.config.arm.weights["coh"], setup.config.arm.weights["kto"]) == (
        "gentle",
        0.2,
        1,
    )


def test_the_tests_shortcuts_compose_what_hydra_composes_without_them(capsys):
    arguments = [
        "run",
        "--cfg",
        "all",
        "experiment=demo",
        "arm=buggy",
        "losses=historical",
        "+arm.schedule.sft=[[0,1]]",
    ]
    plain = harness_process(*arguments, stdout=subprocess.PIPE).communicate()[0]
    for other in ("train.steps=1", "~arm.weights.kl"):  # neither may leave a trace
        for given in ([*arguments, other], arguments):
            capsys.readouterr()
            assert harness(*given) == 0
        assert capsys.readouterr().out == plain


def test_the_command_line_overrides_experiment_and_arm():
    [setup] = composed("-m", "experiment=demo", "arm=buggy", "judge=verifier", "train.steps=2", "arm.weights.kl=3")
    assert (type(setup.judge).__name__, setup.config.train.steps, setup.config.arm.weights["kl"]) == ("Verifier", 2, 3)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train.stpes=3", "did you mean train.steps?"),
        ("train.steps=many", "train.steps"),
        ("train.steps=0", "train.steps"),
        ("-m train.steps=2,-1", "train.steps"),
        ("-m seed=0,x", "seed"),
        ("-m seed=0,0", "seed"),
        ("seed=0,1", "seed=0,1"),
        ("seed=-1", "seed"),
        ("train.lr=nan", "train.lr"),
        ("train.prompts_per_step=4001", "train.prompts_per_step"),
        ("sampling.top_p=1.5", "sampling.top_p"),
        ("sampling.k=0", "sampling.k"),
        ("eval.limit=-1", "eval.limit"),
        ("model.dtype=fp16", "model.dtype"),
        ("wandb.mode=on", "wandb.mode"),
        ("arm=defualt", "arm must be one of"),
        ("-m arm=default,sft", "arm must be one of"),
        ("experiment=mix", "experiment must be one of"),
        ("arm.weights.sft=-1", "arm.weights.sft"),
        ("arm.weights.sft=x", "arm.weights.sft"),
        ("arm.weights.stf=1", "arm.weights.stf"),
        ("+arm.weights.stf=1", "arm.weights.stf"),
        ("+train.stpes=1", "train.stpes"),
        ("+stpes=1", "stpes"),
        ("-m +stpes=1", "stpes"),
        ("arm.routes.wrong=[cho]", "arm.routes.wrong"),
        ("task.difficulty=9", "task.difficulty"),
        ("task.difficulty=hard", "task.difficulty"),
        ("+task.dificulty=2", "task.dificulty"),
        ("task.domains=[chess]", "task.domains"),
        ("task.train_domains=[chess]", "task.train_domains"),
        ("losses.kto.beta=0", "losses.kto.beta"),
        ("arm=dpo losses.dpo.beta=0", "losses.dpo.beta"),
        ("arm=dapo losses.dapo.normaliser=token", "losses.dapo.normaliser must be one of"),
        ("arm=dpo sampling.k=1", "arm.weights.dpo can never fire"),
        ("arm=self_distill judge=binary", "no_demonstration"),
        ("arm=sft_only arm.refill_rounds=1 sampling.k=1", "equal_rewards"),
        ("arm=sft_then_rl train.steps=1", "not_scheduled"),
        ("+arm.schedule.sft=[[1,0],[0,1]]", "arm.schedule.sft"),
        ("+arm.schedule.sft=[[0,1],[50,0]]", "arm.schedule.sft"),
        ("+arm.schedule.stf=[[0,1]]", "arm.schedule"),
        ("arm.length_penalty=0.1", "none of the arm's objectives reads them"),
        ("arm.updates_per_batch=0", "arm.updates_per_batch"),
        ("train.lr_decay=cos", "train.lr_decay"),
        ("train.keep_best=true eval.limit=0", "train.keep_best"),
        ("losses.sft._target_=harness.objectives.Objective", "losses.sft._target_"),
        ("judge._target_=no.Such", "judge._target_"),
        ("steps", "steps"),
        ("adapter=x", "adapter"),
        ("judge=binary", "arm.weights.coh can never fire"),
        ("arm=buggy arm.declared_drops=[coh,kto]", "arm.weights.unlike can never fire"),
        ("arm=grpo sampling.k=1", "arm.weights.grpo can never fire"),
        ("+arm.weights.grpo=1", "no grade is routed"),
        ("arm=kto_only arm.weights.kto=0", "arm.weights.kl can never fire"),
        ("arm=sft_only arm.weights.sft=0", "nothing to train on"),
    ],
)
def test_a_mistake_stops_before_any_model_loads_with_one_line_that_names_it(arguments, named, capsys):
    assert harness("run", *arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert named in line


@pytest.fixture
def plan(llama, capsys):
    def output(*arguments):
        assert harness("plan", *arguments, f"model.name={llama}") == 0
        return capsys.readouterr().out

    return output


def test_plan_says_what_never_fires_and_why_and_writes_nothing(plan, tmp_path):
    lines = plan("-m", "arm=buggy,default", "losses=historical").splitlines()
    dead = {line.split()[0]: line.partition("as declared: ")[2] for line in lines if "NEVER FIRES" in line}
    assert dead == {
        "coh": "no_critique (the judge supplies none)",
        "kto": "the judge never grades ambiguous",
        "unlike": "no_tokenizer (arm.tokenizer is false)",
    }
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "twins"),
    [
        ("experiment=mixture", ["default = unlike_enabled"]),
        ("arm=buggy,sft_only arm.weights.kl=0", ["buggy = sft_only"]),
        ("arm=sft_only,random_reward", []),
        ("arm=kto_only,kto_paired", []),
        ("arm=default losses=default,historical", []),
        ("arm=sft_only train.lr=0.1,0.2", []),
        ("arm=sft_only judge._target_=harness.judges.Verifier,support.RaisingJudge", []),
        ("arm=grpo,gspo,cispo,dapo,dr_grpo,rloo,maxrl,nsr arm.weights.kl=0", []),
        ("arm=grpo,gspo arm.weights.kl=0 arm.updates_per_batch=1", ["grpo = gspo"]),
        ("arm=dapo,cispo arm.updates_per_batch=1 arm.refill_rounds=0 losses.dapo.mask_cut_off=false", ["dapo = cispo"]),
        ("arm=sft_only arm.balance=true,false", ["sft_only arm.balance=true = sft_only arm.balance=false"]),
        ("arm=default arm.balance=true,false", []),
    ],
)
def test_plan_finds_arms_that_are_one_method(plan, arguments, twins):
    assert [
        line.partition(": ")[2] for line in plan("-m", *arguments.split()).splitlines() if "different names" in line
    ] == twins


def test_plan_estimates_tokens_and_memory_and_warns_of_a_refusal(plan):
    output = plan("-m", "seed=0,1", "judge=binary", "train.steps=10", "sampling.max_new_tokens=100")
    assert f"at most {2 * 10 * 16 * 100:,} sampled" in output
    assert "GB in bfloat16" in output
    assert "harness run refuses this arm" in output


def test_plan_takes_flags_after_the_overrides(llama, capsys):
    assert harness("plan", f"model.name={llama}", "seed=0,1", "-m") == 0
    assert "2 runs" in capsys.readouterr().out


def test_plan_and_analysis_never_import_torch(llama):
    script = (
        f"import sys, harness.analysis.report, harness.cli; harness.cli.main(['plan', 'model.name={llama}']);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0
