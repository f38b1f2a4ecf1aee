"""The `harness` command in a process of its own, forked from one that has imported the large libraries already.

That saves about five seconds a process. The harness itself is imported afresh, so nothing that a test has patched or
imported reaches it. A test of how the interpreter starts or ends needs `support.harness_process`.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

_LIBRARIES = [
    "fastapi",
    "matplotlib.figure",
    "pandas",
    "scipy.stats",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
    "uvicorn",
]
# Taken before any test has added its own folders.
_IMPORT_PATHS = [path for path in sys.path if Path(path).resolve() != Path(__file__).resolve().parents[1]]


def warm_harness_process(*arguments, **options):
    """Takes `cwd`, `env`, `preexec_fn` and `stderr=subprocess.PIPE`, as `harness_process` does."""
    import torch
    from support import harness_process

    if sys.platform != "linux" or torch.cuda.is_available():  # there a fork cannot use what its parent has loaded
        return harness_process(*arguments, **options)
    return _Fork(list(map(str, arguments)), **options)


class _Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, *, cwd=".", env=None, preexec_fn=None, stderr=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_LIBRARIES)
        reader, writer = context.Pipe(duplex=False) if stderr == subprocess.PIPE else (None, None)
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | (env or {})
        settings = (arguments, Path(cwd).resolve(), environment, _IMPORT_PATHS, preexec_fn, writer)
        self._process = context.Process(target=_run, args=settings)
        self._process.start()
        self.pid = self._process.pid
        self.kill = self._process.kill
        self.terminate = self._process.terminate
        self.stderr = None
        if reader:
            self.stderr = os.fdopen(os.dup(reader.fileno()))
            reader.close()
            writer.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("harness", timeout)
        return self.returncode

    def communicate(self):
        with self.stderr:
            said = self.stderr.read()
        self.wait()
        return None, said


def kill_leftovers():
    """Python would wait at its exit for a server that a failed test has left running."""
    for process in multiprocessing.active_children():
        process.kill()


def _run(arguments, folder, environment, import_paths, preexec_fn, stderr):
    gc.freeze()  # or the first collection would copy every page
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts by ignoring it
    multiprocessing.set_start_method(None, force=True)  # the default, as in a new interpreter
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = [str(folder), *import_paths]
    sys.argv[1:] = arguments
    if stderr:
        os.dup2(stderr.fileno(), sys.stderr.fileno())
        stderr.close()
    if preexec_fn:
        preexec_fn()
    runpy.run_module("harness", run_name="__main__", alter_sys=True)
