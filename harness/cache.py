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


def file_version(path: Path) -> tuple[object, ...]:
    """Changes whenever the file does, even if its time of modification is set back."""
    if not path.exists():
        return ()
    status = path.stat()
    return str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hub_revision(name: str, revision: str | None) -> str | None:
    """The commit of a hub model that is in Hugging Face's cache. None for a folder."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json", revision=revision)
    except HFValidationError:  # loading it says what is wrong with the name
        return None
    return Path(cached).parent.name if isinstance(cached, str) else None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
