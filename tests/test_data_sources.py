"""Fixed splits, shards and datasets; templates and system prompts; prompts that are too long."""

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st
from support import composed, description, harness, on_own_task, quick, rows, write_jsonl

from harness.config import TaskOptions
from harness.errors import UserError
from harness.records import Task
from harness.tasks.adapted import AdaptedTasks
from harness.tasks.logic import LogicTasks
from harness.tasks.reading.references import is_maths
from harness.tasks.task_rows import is_a_value
from harness.tasks.user_file import Columns, FileTasks
from harness.training.context import Room, too_long

SPLITS = ("train", "validation", "heldout")


def sums(start, stop):
    return [{"prompt": f"{n} + 1?", "answer": str(n + 1)} for n in range(start, stop)]


def numbers(source):
    return [sorted(int(task.answer) - 1 for task in source.tasks(split)) for split in SPLITS]


def test_fixed_splits_are_kept_and_the_missing_one_is_carved_from_training(tmp_path):
    train, dev, test = (str(write_jsonl(tmp_path / f"{n}.jsonl", sums(n, n + 20))) for n in (0, 20, 40))
    both = FileTasks(path=train, validation_path=dev, heldout_path=test)
    assert numbers(both) == [list(range(n, n + 20)) for n in (0, 20, 40)]
    assert len({task.id for task in both.all_tasks()}) == 60
    assert [task.answer for task in both.tasks("heldout")] != [row["answer"] for row in sums(40, 60)]
    assert list(map(len, numbers(FileTasks(path=train, heldout_path=test)))) == [18, 2, 20]
    assert list(map(len, numbers(FileTasks(path=train, validation_path=dev)))) == [16, 20, 4]


def test_a_prompt_on_both_sides_is_refused_or_left_out_on_record(tmp_path):
    train = write_jsonl(tmp_path / "a.jsonl", [*sums(0, 20), {"prompt": " 30 + 1", "answer": "other"}])
    paths = {"path": str(train), "heldout_path": str(write_jsonl(tmp_path / "b.jsonl", sums(29, 40)))}
    with pytest.raises(
        UserError, match=r"a\.jsonl line 21 has the prompt of .*b\.jsonl line 2, which is in the heldout"
    ):
        FileTasks(**paths).tasks("train")
    source = FileTasks(**paths, drop_overlap=True, validation_fraction=0)
    assert numbers(source) == [list(range(20)), [], list(range(29, 40))]
    assert "without 1 row" in source.loading_notes()[0]


def write_layout(folder, layout):
    train, test = (Dataset.from_list(own) for own in (sums(0, 20), sums(20, 30)))
    folder.mkdir()
    if layout == "saved":
        DatasetDict(train=train, test=test).save_to_disk(folder)
    elif layout == "nested":
        for name, own in (("train/0", sums(0, 10)), ("train/1", sums(10, 20)), ("test/0", sums(20, 30))):
            (folder / name).parent.mkdir(exist_ok=True)
            write_jsonl(folder / f"{name}.jsonl", own)
        (folder / "train/._0.jsonl").write_bytes(b"\0")
    else:
        train.select(range(10)).to_parquet(folder / "train-00000-of-00002.parquet")
        train.select(range(10, 20)).to_parquet(folder / "train-00001-of-00002.parquet")
        test.to_parquet(folder / ("other.parquet" if layout == "card" else "test.parquet"))
    if layout == "card":
        files = "  - {split: train, path: train-*}\n  - {split: test, path: other.parquet}\n"
        (folder / "README.md").write_text(f"---\nconfigs:\n- config_name: main\n  data_files:\n{files}---\n")
    return str(folder / "*.parquet" if layout == "glob" else folder)


@pytest.mark.parametrize("layout", ["shards", "glob", "nested", "saved", "card"])
def test_a_test_part_is_held_out_however_the_data_is_laid_out(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    source = FileTasks(path=write_layout(tmp_path / "test-data", layout), validation_fraction=0)
    assert numbers(source) == [list(range(20)), [], list(range(20, 30))]


def test_unnamed_shards_are_split_like_one_file(tmp_path):
    (tmp_path / "test").mkdir()
    for start in (0, 25):
        pd.DataFrame(sums(start, start + 25)).to_csv(tmp_path / f"test/part-{start}.csv", index=False)
    whole = FileTasks(path=str(write_jsonl(tmp_path / "all.jsonl", sums(0, 50))))
    assert numbers(FileTasks(path=str(tmp_path / "test"))) == numbers(whole)


def test_a_name_goes_to_datasets_and_a_missing_one_is_explained(tmp_path, monkeypatch):
    def load_dataset(name, subset):
        if name != "someone/sums":
            raise FileNotFoundError("not on the hub")
        return DatasetDict({"train": Dataset.from_list(sums(0, 9)), f"{subset}_test": Dataset.from_list(sums(9, 12))})

    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    assert numbers(FileTasks(path="someone/sums", subset="main"))[2] == [9, 10, 11]
    with pytest.raises(UserError, match="no file or folder, and no dataset to be had, called typo: not on the hub"):
        FileTasks(path="typo").tasks("train")
    with pytest.raises(UserError, match=r"holds no \.jsonl"):
        FileTasks(path=str(tmp_path / "*.csv")).tasks("train")


@given(
    st.lists(st.sampled_from([*"0123456789-.,/(){}", "\\frac", "\\sqrt", "\\pi"]), min_size=1, max_size=9).map("".join)
)
def test_answers_of_one_shape_are_values_alike(answer):
    assert all(is_a_value(answer, verifier) == is_maths(answer, verifier) for verifier in ("auto", "math", "text"))


def dressed(tmp_path, row, **options):
    source = FileTasks(path=str(write_jsonl(tmp_path / "t.jsonl", [row])), columns=Columns(answer="target"))
    return AdaptedTasks(source, TaskOptions(**options), 1).all_tasks()[0]


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        (r"{prompt} Put it in \boxed{}.", r"{x}? Put it in \boxed{}."),
        (r"{Context}: {prompt} \boxed{target} \frac{a}{b}", r"7: {x}? \boxed{target} \frac{a}{b}"),
        (r'{prompt} \boxed{{}} {{target}} {"a": 1}', r'{x}? \boxed{} {target} {"a": 1}'),
    ],
)
def test_a_template_fills_columns_and_leaves_other_braces(template, prompt, tmp_path):
    task = dressed(tmp_path, {"prompt": "{x}?", "target": 1, "Context": 7}, prompt_template=template)
    assert (task.conversation, task.asked) == (prompt, "{x}?")


@pytest.mark.parametrize(
    ("template", "message"),
    [("Solve it.", "must hold"), ("{promt}", "no column 'promt'"), ("{prompt} {target}", "would show the model")],
)
def test_a_faulty_template_is_refused(template, message, tmp_path):
    with pytest.raises(UserError, match=message):
        dressed(tmp_path, {"prompt": "x", "target": 1}, prompt_template=template)


def test_a_system_prompt_replaces_the_datas_own(tmp_path):
    turns = [("system", "old"), ("user", "a"), ("assistant", "b"), ("user", "c")]
    row = {"prompt": [{"role": role, "content": content} for role, content in turns], "target": 1}
    task = dressed(tmp_path, row, system_prompt="new", prompt_template="<{prompt}>")
    assert task.messages == (("system", "new"), *turns[1:3], ("user", "<c>"))


def test_prose_is_typed_without_hydras_quotes_and_swept_with_them():
    typed = ["task.system_prompt=Be brief, and it's {fine}.", r"task.prompt_template={prompt}\nA \neq B:"]
    [setup] = composed("-m", *typed)
    question = LogicTasks().tasks("train")[0].prompt
    expected = (("system", "Be brief, and it's {fine}."), ("user", question + "\nA \\neq B:"))
    assert setup.source.tasks("train")[0].messages == expected
    swept = composed("-m", "task.system_prompt=null,'One, two'")
    assert [each.options.system_prompt for each in swept] == [None, "One, two"]
    assert "system_prompt" not in swept[0].config.task  # so the runs of earlier releases stay the same runs


def test_the_model_is_trained_on_the_system_prompt_and_a_new_template_hides_no_leak(llama, tokenizer, tmp_path, capsys):
    dress = ["task.system_prompt=Be brief.", "task.prompt_template=>> {prompt}"]
    assert harness("run", *quick(llama, tmp_path / "a"), *dress, "arm=sft_reference", "eval.limit=0") == 0
    [run] = tmp_path.glob("a/*-seed0")
    context = tokenizer.decode(tuple(rows(run, "specs")[0]["entries"][0]["context"]))
    assert "system\nBe brief.<|end|>" in context and "user\n>> Question" in context
    swapped = ["task._target_=support.SwappedTasks", "task.prompt_template=? {prompt}", f"adapter={run}"]
    assert harness("run", *quick(llama, tmp_path / "b"), *swapped) != 0
    assert "was trained on" in capsys.readouterr().err


@given(st.lists(st.text("ab 7\n€<|end|>", min_size=1, max_size=60), min_size=1, max_size=3), st.integers(20, 120))
def test_the_shortcuts_find_exactly_the_prompts_that_are_too_long(tokenizer, texts, limit):
    turns = tuple(zip(("user", "assistant", "user")[-len(texts) :], texts, strict=True))
    task = Task(id="t", prompt=texts[0], messages=turns if len(turns) > 1 else (), answer="", solution="")
    length = len(tokenizer.encode_once(task.conversation))
    assert too_long(tokenizer, Room(limit + 5, 5), [task]) == ({"t": length} if length > limit else {})


def test_a_long_prompt_is_named_and_left_out(llama, tmp_path, capsys):
    long = [{"prompt": f"{n} " * 2000, "answer": "1"} for n in range(12)]
    data = write_jsonl(tmp_path / "t.jsonl", [*long, *sums(0, 20)])
    arguments = [*on_own_task(llama, tmp_path / "out"), "task=file", f"task.path={data}", "train.steps=8"]
    assert harness("run", *arguments) == 0
    run = tmp_path / "out/default-seed0"
    assert set(description(run)["too_long"]) == {f"row-{n}" for n in range(1, 13)}
    assert not {row["task_id"] for table in ("rollouts", "evals") for row in rows(run, table)} & set(
        description(run)["too_long"]
    )
    assert (
        "left out 12 tasks with a prompt of more than 1,014 tokens: row-"
        in (tmp_path / "out/report/index.html").read_text()
    )
    assert harness("run", *arguments, f"out={tmp_path}/none", "task.max_prompt_tokens=3") != 0
    assert "task.max_prompt_tokens: task row-" in capsys.readouterr().err
