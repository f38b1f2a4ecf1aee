import os
from functools import cache

import pytest
from hypothesis import settings
from support import build_model, build_tokenizer

from harness.engine.tokenizer import ChatTokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
