"""Any chat template: a model can be trained and graded under it, or it is refused."""

import time

import pytest
from support import TEMPLATE, build_model, build_tokenizer, harness, make_engine, make_rollout, rows, write_jsonl

from harness.engine.sampler import Request
from harness.engine.tokenizer import ChatTokenizer
from harness.errors import UserError
from harness.reasoning import answer_in


def template(opening="", before_reply="", ending="<|end|>\n"):
    return (
        "{% for m in messages %}<|start|>{{ m.role }}\n"
        f"{{% if m.role == 'assistant' %}}{before_reply}{{% endif %}}{{{{ m.content }}}}{ending}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|start|>assistant\n{opening}{{% endif %}}"
    )


TEMPLATES = {
    "opens a block that finished turns leave out": (template("<think>\n"), "\n</think>\n\nIt is 7."),
    "opens a block and shows its end": (template("<think>", "<think></think>"), "</think>It is 7."),
    "opens a block in square brackets": (template("[THINK]"), "[/THINK]It is 7."),
    "opens a block of its own kind": (template("<ponder>", "<ponder></ponder>"), "</ponder>It is 7."),
    "closes the block itself": (template("<think></think>"), "It is 7."),
    "has channels": (template("", "<|channel|>final<|message|>"), "<|channel|>final<|message|>It is 7."),
    "ends turns with text": ("{% for m in messages %}{{ m.content }}\n### Next\n{% endfor %}", "It is 7."),
    "is missing": (None, " It is 7."),
}


@pytest.mark.parametrize(("text", "written"), TEMPLATES.values(), ids=TEMPLATES)
def test_a_written_reply_takes_the_templates_form_and_reads_back_as_its_answer(text, written):
    tokenizer = ChatTokenizer(build_tokenizer(text), [1, 3])
    assert tokenizer.reply_text(tokenizer.encode_reply("It is 7.")) == written
    assert answer_in(written, tokenizer.answer_mark).strip() == "It is 7."


@pytest.mark.parametrize(
    "name",
    [
        "opens a block that finished turns leave out",
        pytest.param("has channels", marks=pytest.mark.slow),
        pytest.param("is missing", marks=pytest.mark.slow),
    ],
)
def test_a_tiny_model_learns_one_answer_to_100_percent(name, tmp_path):
    model = build_model(tmp_path / "model", "llama", build_tokenizer(TEMPLATES[name][0]), end_tokens=(1,))
    tasks = [{"prompt": f"What is {7 + n} - {n}?", "answer": "7", "solution": "It is 7."} for n in range(40)]
    options = ["task=file", f"task.path={write_jsonl(tmp_path / 't.jsonl', tasks)}", "sampling.max_new_tokens=36"]
    options += ["arm=sft_reference", "sampling.k=1", "train.steps=50", "train.lr=0.02", "wandb.mode=disabled"]
    assert (
        harness(
            "run", f"model.name={model}", f"out={tmp_path}", "eval.every=0", "train.gradient_shares_every=0", *options
        )
        == 0
    )
    final = [row for row in rows(tmp_path / "sft_reference-seed0", "evals") if row["step"] == 50]
    assert {(row["grade"], row["truncated"]) for row in final} == {("correct", False)}


def test_a_solution_with_its_own_reasoning_is_not_closed_twice():
    tokenizer = ChatTokenizer(build_tokenizer(template("<think>\n")), [3])
    assert tokenizer.decode(tokenizer.encode_reply("<think>Add.</think>7")) == "Add.</think>7"


def test_the_templates_own_token_ends_a_turn_even_if_it_is_no_eos():
    assert ChatTokenizer(build_tokenizer(TEMPLATE), [1]).end_tokens == {1, 3}


def test_a_token_that_ends_the_reasoning_does_not_end_the_turn():
    reasons = "{% if m.thinking %}<think>{{ m.thinking }}<|end|></think>{% endif %}"
    assert ChatTokenizer(build_tokenizer(template("", reasons, "<|end|></s>")), [1]).end_tokens == {1}


def test_a_model_with_no_template_stops_at_a_turn_that_it_invents(tmp_path, monkeypatch):
    engine = make_engine(build_model(tmp_path, "llama", build_tokenizer(None), end_tokens=(1,)))
    tokenizer = engine.tokenizer
    script = iter(tokenizer.encode(" It is 7.\n\nUser: And 2 + 2?\nAssistant: 4"))

    def scripted(probabilities, *_):
        return probabilities.new_tensor([next(script)]).long()

    monkeypatch.setattr("harness.engine.sampler.sample_nucleus", scripted)
    prompt = tokenizer.encode_prompt("Hi")
    [reply] = engine.sample([Request(adapter=None, prompt=prompt, max_new_tokens=99, temperature=1)])
    assert (tokenizer.reply_text(reply.tokens), reply.truncated) == (" It is 7.", False)
    assert tokenizer.decode(tokenizer.follow_up(reply, "No.")).endswith("Assistant: It is 7.\n\nUser: No.\nAssistant:")


def test_a_prompt_does_not_depend_on_the_day():
    tokenizer = ChatTokenizer(build_tokenizer("{{ strftime_now('%d %b %Y') }}" + TEMPLATE), [3])
    prompt = tokenizer.decode(make_rollout(tokenizer, "7").reply.prompt)
    assert "26 Jul 2024" in prompt and time.strftime("%Y") not in prompt


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (template("<ponder>"), "opens a reply with <ponder>"),
        (template("", "{% if m.thinking %}{{ m.thinking }}<done>{% endif %}"), "ends its reasoning with '<done>'"),
        ("{% for m in messages %}{{ m.content[0].text }}<|end|>{% endfor %}", "leaves out the text of a message"),
        ("{{ raise_exception('no') }}", "refuses a prompt: no"),
    ],
)
def test_a_template_that_cannot_be_trained_on_is_refused_by_run_and_by_plan(text, problem, tmp_path, capsys):
    with pytest.raises(UserError, match=problem):
        ChatTokenizer(build_tokenizer(text), [3])
    if "ponder" in text:
        assert harness("plan", f"model.name={build_model(tmp_path, 'llama', build_tokenizer(text))}") == 2
        assert problem in capsys.readouterr().err
