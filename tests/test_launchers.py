"""Packs on Ray and submitit, and Hydra's stock launchers and sweeper, against the local launcher."""

import os
import signal
from dataclasses import replace

import pandas as pd
import psutil
import pytest
import yaml
from support import (
    HANG_SECONDS,
    adapter_of,
    composed,
    description,
    harness,
    harness_process,
    loopback_server,
    quick,
    relative_error,
    rows,
    wait_until,
)
from warm import warm_harness_process

from harness.errors import UserError
from harness.runs.folder import RunFolder
from harness.sweep import dispatch
from harness.sweep.checks import checked_runs
from harness.sweep.dispatch import local_ray_only

RUNS = [f"{arm}-seed{seed}" for arm in ("default", "grpo") for seed in (0, 1)]


def sweep(llama, out, *more):
    options = ["arm=default,grpo", "seed=0,1", "train.steps=16", "train.lr=0.001", "train.checkpoint_every=2"]
    return ["run", "-m", *quick(llama, out), *options, "eval.every=0", *more]


@pytest.fixture(scope="module")
def local(llama, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    assert harness(*sweep(llama, out)) == 0
    return out


def assert_equal_up_to_rounding(out, local):
    for run in RUNS:
        assert rows(out / run, "ledger") == rows(local / run, "ledger")
        assert relative_error(adapter_of(out / run), adapter_of(local / run)) < 1e-3
    assert (out / "report/results.csv").read_text() == (local / "report/results.csv").read_text()


def writer_of(out, run):
    """The process that is some steps into `run`."""
    wait_until(lambda: len(list(RunFolder(out / run).rows("steps"))) >= 3)
    ours = psutil.Process().children(recursive=True)
    return next(each for each in ours if any(file.path.endswith(f".locks/{run}") for file in each.open_files()))


def assert_the_drivers_settings_reach_the_workers(llama, out, options):
    """Without its address the teacher would have no key, and so would be refused before it asks anyone."""
    verdict = {"choices": [{"message": {"content": '{"grade": "correct"}'}}]}
    with loopback_server(lambda *_: (200, verdict)) as address:
        command = ["run", "-m", *quick(llama, out), *options, "judge=teacher", "judge.model=m", "wandb.mode=null"]
        environment = {"OPENAI_BASE_URL": address, "WANDB_MODE": "disabled"}
        assert warm_harness_process(*command, env=environment).wait(HANG_SECONDS) == 0
    assert not (out / "wandb").exists()


def test_a_comparison_through_submitit_equals_the_local_one(llama, tmp_path):
    options = ["arm=grpo", "compare.lrs=[0.001,0.01,0.03]", "compare.seeds=1", "train.steps=2"]
    for name, launcher in (("here", "pack"), ("sent", "pack_submitit_local")):
        own = [each for each in quick(llama, tmp_path / name) if not each.startswith("train.lr")]
        assert harness("compare", *own, *options, f"hydra/launcher={launcher}") == 0
    assert len(list((tmp_path / "sent").rglob("*_result.pkl"))) > 1
    for file in ("compare.json", "report/results.csv"):
        assert (tmp_path / "sent" / file).read_text() == (tmp_path / "here" / file).read_text()


def test_a_pack_checks_the_machine_that_it_runs_on(llama, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for more, message in ((["judge=teacher", "judge.model=m"], "needs a key"), ([], "PyTorch finds none")):
        placed, _ = checked_runs(composed(*quick(llama, tmp_path), *more), runs_here=False)
        [job] = dispatch._jobs([placed], 8)
        with pytest.raises(UserError, match=message):
            replace(job, needs_gpu=True)()


def test_local_jobs_take_the_visible_gpus_in_turn(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    jobs = dispatch._jobs([checked_runs(composed("-m", *quick(llama, tmp_path), "seed=0,1,2"))[0]], 1)
    assert [job.environment["CUDA_VISIBLE_DEVICES"] for job in dispatch._on_local_gpus(jobs, None)] == ["4", "6", "4"]


def test_ray_finishes_a_sweep_when_one_of_two_workers_is_killed(local, llama, tmp_path):
    # By default Ray takes more than ten seconds to give a node up.
    head = {"num_cpus": 0, "object_store_memory": 10**8, "_system_config": {"health_check_period_ms": 300}}
    with local_ray_only():
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        nodes = [cluster.add_node(num_cpus=1, object_store_memory=10**8) for _ in range(2)]
        options = [
            "hydra/launcher=pack_ray",
            f"hydra.launcher.address={cluster.address}",
            "hydra.launcher.runs_per_pack=2",
        ]
        driver = warm_harness_process(*sweep(llama, tmp_path, *options))
        worker = writer_of(tmp_path, RUNS[0])
        assert worker.nice() == psutil.Process().nice()
        ancestors = {each.pid for each in worker.parents()}
        doomed = next(node for node in nodes if node.all_processes["raylet"][0].process.pid in ancestors)
        worker.kill()
        cluster.remove_node(doomed, allow_graceful=False)
        assert driver.wait(HANG_SECONDS) == 0
        assert_the_drivers_settings_reach_the_workers(llama, tmp_path.with_name("taught"), options)
        assert not any(
            "dashboard.py" in " ".join(each.cmdline())
            for each in psutil.Process().children()
            if each.status() != "zombie"
        )
    finally:
        cluster.shutdown()
    assert "went on from step" in description(tmp_path / RUNS[0])["notes"][-1]
    assert rows(tmp_path / RUNS[0], "steps")[0]["pack_size"] == 2
    assert_equal_up_to_rounding(tmp_path, local)


def test_ray_starts_a_cluster_of_its_own(llama, tmp_path):
    process = harness_process("run", "-m", *quick(llama, tmp_path), "hydra/launcher=pack_ray")
    assert process.wait(HANG_SECONDS) == 0
    assert description(tmp_path / "default-seed0")["status"] == "finished"


def test_submitit_requeues_a_pre_empted_pack(local, llama, tmp_path):
    options = ["hydra/launcher=pack_submitit_local", "hydra.launcher.runs_per_pack=2"]
    driver = warm_harness_process(*sweep(llama, tmp_path, *options), env={"OMP_NUM_THREADS": "1"})
    os.kill(writer_of(tmp_path, RUNS[0]).pid, signal.SIGUSR2)
    assert driver.wait(HANG_SECONDS) == 0
    assert "went on from step" in description(tmp_path / RUNS[0])["notes"][-1]
    assert_equal_up_to_rounding(tmp_path, local)


def test_slurm_gets_one_array_with_the_users_parameters(llama, tmp_path, monkeypatch, capsys):
    """Against a stand-in for sbatch that refuses the job, and keeps its script."""
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho no such partition >&2\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    options = [
        "hydra/launcher=pack_slurm",
        "hydra.launcher.parameters.slurm_partition=p",
        "hydra.launcher.runs_per_pack=2",
    ]
    assert harness(*sweep(llama, tmp_path, *options)) == 2
    assert "no such partition" in capsys.readouterr().err
    for line in ("--array=0-1", "--gpus-per-node=1", "--partition=p", "--mem=64GB", "--signal=USR2"):
        assert f"#SBATCH {line}" in (tmp_path / "script").read_text()


def test_joblib_gives_each_swept_value_its_folder_and_can_grade_code(llama, code_file, tmp_path):
    options = [each for each in quick(llama, tmp_path) if "_target_" not in each]
    options += ["task=humaneval", f"task.path={code_file}", "train.lr=1e-4,3e-4", "train.steps=1"]
    process = harness_process("run", "-m", *options, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    assert process.wait(HANG_SECONDS) == 0
    assert harness("report", tmp_path) == 0
    assert sorted(pd.read_csv(tmp_path / "report/results.csv")["arm"]) == [f"default train.lr=0.000{n}" for n in (1, 3)]


@pytest.mark.filterwarnings("ignore")
def test_optuna_maximises_the_validation_accuracy(llama, tmp_path):
    options = [each for each in quick(llama, tmp_path) if "train.lr" not in each]
    search = ["hydra/sweeper=optuna", "hydra.sweeper.direction=maximize", "hydra.sweeper.n_trials=3"]
    assert harness("run", "-m", *options, *search, "train.lr=interval(0.001,0.1)") == 0
    final = [
        [
            row["grade"] == "correct"
            for row in rows(run.parent, "evals")
            if (row["step"], row["split"]) == (3, "validation")
        ]
        for run in tmp_path.glob("*/run.json")
    ]
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())["best_value"]
    assert (len(final), best) == (3, pytest.approx(max(sum(each) / 12 for each in final)))
