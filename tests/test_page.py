"""report/index.html and its figures, in a real browser."""

import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright
from support import harness, harness_process, write_run

DRAWS_FIGURES = True
HOSTILE = "</script><img src=x onerror=\"document.title='ran'\">$\\frac <!--"
FIGURES = ["forest", "real_mixture", "weights", "drops", "curves", "pareto", "domains"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("page")
    for seed in range(2):
        write_run(out / f"a{seed}", HOSTILE, seed, "x1" * 20, "1x11" * 10, rates=[1.0] * 12, text=HOSTILE + "{}")
        write_run(out / f"b{seed}", "b", seed, "x1" * 20, "x1" * 20, weights={"sft": 2}, rates=[0.2] * 12)
    write_run(out / "c", "c", status="failed", error=HOSTILE)
    assert harness("report", out) == 0
    return out / "report"


def test_regenerating_gives_the_same_bytes_in_another_process_and_place(report, tmp_path):
    shutil.copytree(report.parent, tmp_path / "moved", ignore=shutil.ignore_patterns("report"))
    assert harness_process("report", tmp_path / "moved", env={"PYTHONHASHSEED": "7"}).wait() == 0
    again = {path.name: path.read_bytes() for path in (tmp_path / "moved/report").iterdir()}
    assert again == {path.name: path.read_bytes() for path in report.iterdir()}
    assert {"results.csv", "results.md", "results.tex", *(f"{name}.svg" for name in FIGURES)} <= set(again)
    assert all(ElementTree.fromstring(again[f"{name}.svg"]).tag.endswith("svg") for name in FIGURES)


def test_the_page_works_offline_and_model_text_stays_text(report):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        page, problems, fetched = playwright.chromium.launch(executable_path=chromium).new_page(offline=True), [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((report / "index.html").as_uri())

        expect(page.locator("h1")).to_contain_text("the cold model")
        expect(page.locator(".absent")).to_contain_text(HOSTILE)
        assert [figure.get_attribute("id")[7:] for figure in page.locator("figure").all()] == FIGURES
        expect(page.locator("#count")).to_contain_text("20 gained and 10 lost")
        page.select_option("#way", "lost")
        page.click("#more")
        expect(page.locator(".flip")).to_have_count(10)
        page.fill("#search", "cold 37")
        assert page.locator(".flip .sides pre").all_text_contents() == ["cold 37", f"{HOSTILE}37"]
        page.select_option("#run", index=2)
        expect(page.locator(".flip")).to_have_count(0)

        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert (page.locator("img").count(), page.title() == "ran", problems, len(fetched)) == (0, False, [], 1)
