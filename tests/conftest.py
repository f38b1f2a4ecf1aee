import gc
import os
from functools import cache
from pathlib import Path

import triton_mode  # noqa: F401 (first, since the others import Triton)

# isort: split
import hydra_shortcuts
import pytest
import warm
from hypothesis import settings
from support import build_model, build_tokenizer, write_code_tasks

from harness.engine.tokenizer import ChatTokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


SLOWEST_FILES = [
    "code",
    "launchers",
    "real_model",
    "kernels",
    "resume",
    "serve",
    "failures",
    "page",
    "compare",
    "config",
    "wandb",
    "turns",
    "engine",
]


def pytest_collection_modifyitems(items):
    """The slowest go first, so that no worker is left with one of them while the other is idle."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its frozen objects as leaks


def pytest_collection_finish():
    gc.set_threshold(50_000)


@pytest.fixture(scope="module", autouse=True)
def _short_garbage_collections():
    """What is alive between two files is mostly libraries and caches, which no collection need search again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _hydra_shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        hydra_shortcuts.apply(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_process_left():
    yield
    warm.kill_leftovers()


@pytest.fixture(scope="session", autouse=True)
def _no_wandb_account(tmp_path_factory):
    """Keeps the developer's own W&B login and settings out of the tests."""
    home = tmp_path_factory.mktemp("wandb-home")
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    os.environ.update(
        NETRC=str(home / "netrc"), WANDB_CONFIG_DIR=str(home), WANDB_CACHE_DIR=str(home), WANDB_ERROR_REPORTING="false"
    )


@pytest.fixture(scope="session")
def raw_tokenizer():
    return build_tokenizer()


@pytest.fixture(scope="session")
def tokenizer(raw_tokenizer):
    return ChatTokenizer(raw_tokenizer, [1, 3])


@pytest.fixture(scope="session")
def model_of(tmp_path_factory, raw_tokenizer):
    return cache(lambda family: build_model(tmp_path_factory.mktemp(family), family, raw_tokenizer))


@pytest.fixture(scope="session")
def llama(model_of):
    return model_of("llama")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_no_teacher_account(tmp_path_factory):
    os.environ["HARNESS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def shared():
    """The public benchmarks and graded cases, which are kept outside the project."""
    folder = Path(os.environ.get("HARNESS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no benchmark data in {folder}; HARNESS_SHARED names another folder")
    return folder


@pytest.fixture(scope="session")
def code_file(tmp_path_factory):
    return write_code_tasks(tmp_path_factory.mktemp("code") / "tasks.jsonl")


@pytest.fixture(scope="module", autouse=True)
def _figures_only_where_they_are_tested(request):
    """Drawing them takes longer than a tiny sweep does."""
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "DRAWS_FIGURES", False):
            patch.setattr("harness.analysis.report.draw_figures", lambda mixture: {})
        yield
