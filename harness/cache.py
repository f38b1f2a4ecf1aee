"""The harness's folder in the user's cache, and writes that others see whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_dir

from harness.errors import UserError


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("HARNESS_CACHE") or user_cache_dir("rlvr-harness"), name).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise UserError(f"cannot create {folder}: {error.strerror}. Set HARNESS_CACHE to a writable folder") from error
    return folder


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
