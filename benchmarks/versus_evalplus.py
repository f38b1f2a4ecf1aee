"""Times the code grader against EvalPlus's checker, and compares their verdicts.

    python -m benchmarks.versus_evalplus DATA_FOLDER REPLIES.jsonl [MORE.jsonl ...]

Each side runs in a process of its own, with the same number of workers and its ground truth already recorded. Both get
the programs that the harness extracts, with duplicates removed. EvalPlus stops at its first failing test too.
"""

import argparse
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from harness.records import Response
from harness.tasks.code.benchmarks import HumanEval, Mbpp, program_in

KINDS = {"humaneval": HumanEval, "mbpp": Mbpp}
_evalplus = {}


def workloads(source, reply_files):
    problems = source.problems
    rows = [json.loads(line) for file in reply_files for line in file.read_text().splitlines()]
    replies = {}
    for row in rows:
        if problem := problems.get(row["task_id"]):
            reply = Response(problem.task, row.get("response", row.get("text")), row.get("truncated", False))
            if code := program_in(reply, problem).code:
                replies.setdefault((problem.task.id, code), (reply.text, reply.truncated))
    stubs = [
        (name, f"def {each.entry_point}(*_):\n    raise ValueError({n})")
        for name, each in problems.items()
        for n in range(3)
    ]
    return {
        "real replies": [(*job, reply) for job, reply in replies.items()],
        "failing at once": [(*job, None) for job in stubs],
        "canonical": [(name, each.reference, None) for name, each in problems.items()],
    }


def harness_side(options, jobs):
    source = KINDS[options.task](path=str(options.data), workers=options.workers)
    tasks = {name: problem.task for name, problem in source.problems.items()}
    source.verify([Response(task, "pass", form="solution") for task in tasks.values()])
    responses = [
        Response(tasks[name], *reply) if reply else Response(tasks[name], code, form="solution")
        for name, code, reply in jobs
    ]
    peak = [0]
    done = threading.Event()

    def watch():  # the trainer, workers and nurseries, but not the programs
        family = [
            psutil.Process(),
            *(each for worker in psutil.Process().children() for each in (worker, *worker.children())),
        ]
        while not done.wait(0.05):
            peak[0] = max(peak[0], sum(each.memory_info().rss for each in family))

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    verdicts = source.verify(responses)
    seconds = time.perf_counter() - start
    done.set()
    return seconds, [(each.details["base"], each.details["plus"]) for each in verdicts], peak[0]


def _evalplus_check(job):
    name, code, _ = job
    result = _evalplus["check"](
        _evalplus["task"], 0, _evalplus["problems"][name], code, _evalplus["truth"][name], fast_check=True
    )
    return result["base"][0] == "pass", result["base"][0] == result["plus"][0] == "pass"


def evalplus_side(options, jobs):
    os.environ["HUMANEVAL_OVERRIDE_PATH"] = str(options.data / "HumanEvalPlus.jsonl.gz")
    os.environ["MBPP_OVERRIDE_PATH"] = str(options.data / "MbppPlus.jsonl.gz")
    os.environ["EVALPLUS_MAX_MEMORY_BYTES"] = str(2**34)  # its limit counts the ground truth that its parent holds
    from evalplus import data, evaluate

    if options.task == "humaneval":
        problems = data.get_human_eval_plus()
        version = data.get_human_eval_plus_hash()
        not_none = []
    else:
        problems = data.get_mbpp_plus()
        version = data.get_mbpp_plus_hash()
        not_none = evaluate.MBPP_OUTPUT_NOT_NONE_TASKS
    truth = evaluate.get_groundtruth(problems, version, not_none)
    _evalplus.update(check=evaluate.check_correctness, task=options.task, problems=problems, truth=truth)
    multiprocessing.set_start_method("fork")  # so that the workers, and EvalPlus's own, already hold the ground truth
    with ProcessPoolExecutor(options.workers) as pool:
        pool.submit(int).result()
        start = time.perf_counter()
        verdicts = list(pool.map(_evalplus_check, jobs))
        return time.perf_counter() - start, verdicts, psutil.Process().memory_info().rss


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("replies", type=Path, nargs="+", help="rows of task_id with response, or a rollouts.jsonl")
    parser.add_argument("--task", choices=KINDS, default="humaneval")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", help="one workload")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        side = globals()[options.side[0]]
        file = Path(options.side[1])
        file.write_bytes(pickle.dumps(side(options, pickle.loads(file.read_bytes()))))
        return
    for name, jobs in workloads(KINDS[options.task](path=str(options.data)), options.replies).items():
        if options.only not in (None, name):
            continue
        results = []
        for side in ("harness_side", "evalplus_side"):
            with TemporaryDirectory() as scratch:
                (file := Path(scratch, "jobs")).write_bytes(pickle.dumps(jobs))
                command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--side", side, str(file)]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                results.append(pickle.loads(file.read_bytes()))
        (ours, verdicts, memory), (theirs, their_verdicts, their_memory) = results
        print(
            f"{name}: {len(jobs)} programs, {sum(plus for _, plus in verdicts)} pass. Per program: harness "
            f"{1e3 * ours / len(jobs):.1f} ms, EvalPlus {1e3 * theirs / len(jobs):.1f} ms, {theirs / ours:.1f}×. "
            f"Memory: {memory / 1e6:.0f} MB in all, against {their_memory / 1e6:.0f} MB in EvalPlus's parent",
            flush=True,
        )
        for (task_id, code, _), one, other in zip(jobs, verdicts, their_verdicts, strict=True):
            if one != other:
                print(f"  {task_id}: base and plus are {one} here and {other} in EvalPlus, for ...{code[-300:]!r}")


if __name__ == "__main__":
    main()
