"""Helper processes for grading, which may hang, crash or need a main thread.

They are plain subprocesses: a fork would inherit the trainer's memory, and joblib's workers cannot start
`multiprocessing` children.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_REMEMBERED_CALLS = 20_000
_MOST_WORKERS_BY_DEFAULT = 8


class WorkerDied(Exception):
    pass


class OutOfTime(WorkerDied):
    """The call's own doing, so it would happen again."""


def _was_killed(error: BaseException | None) -> bool:
    return type(error) is WorkerDied


def python_command(module: str, *arguments: str) -> list[str]:
    """Calls `module.main()` in a new interpreter that finds the same packages as this one."""
    code = f"import sys; sys.path[:] = {sys.path!r}; from {module} import main; main()"
    return [sys.executable, "-c", code, *arguments]


def background_threads(count: int) -> ThreadPoolExecutor:
    """A pool whose queued work does not hold up the process's exit."""
    threads = ThreadPoolExecutor(count)
    _before_exit(lambda: threads.shutdown(wait=False, cancel_futures=True))
    return threads


def _before_exit(action: Callable[[], None]) -> None:
    # Not atexit, which runs only after Python has worked through every pool's queue.
    threading._register_atexit(action)  # type: ignore[attr-defined]


class Workers:
    def __init__(self, count: int) -> None:
        self._threads = background_threads(count)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._calls: OrderedDict[Hashable, Future[Any]] = OrderedDict()
        _before_exit(self._close)

    def submit[Result](
        self, function: Callable[..., Result], *arguments: Hashable, cpu_seconds: float
    ) -> Future[Result]:
        """Calls a module-level function in a worker. Equal calls share one result, unless the worker died."""
        call = (function, arguments, cpu_seconds)
        with self._lock:
            known = self._calls.pop(call, None)
            if known is None or (known.done() and _was_killed(known.exception())):
                known = self._threads.submit(self._call_again_if_killed, *call)
            self._calls[call] = known
            if len(self._calls) > _REMEMBERED_CALLS:
                self._calls.popitem(last=False)
            return known

    def _call_again_if_killed(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], cpu_seconds: float
    ) -> Any:
        try:
            return self._call(function, arguments, cpu_seconds)
        except WorkerDied as error:
            if not _was_killed(error):
                raise
        return self._call(function, arguments, cpu_seconds)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], cpu_seconds: float) -> Any:
        process = getattr(self._own, "process", None)
        if process is None or process.poll() is not None:
            process = self._own.process = subprocess.Popen(
                python_command(__name__),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | ONE_THREAD | {"PYTHONHASHSEED": "0"},  # so that the order of sets decides nothing
                start_new_session=True,  # Ctrl-C is for the trainer
            )
            self._processes.append(process)
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments, cpu_seconds), process.stdin)
            process.stdin.flush()
            succeeded, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            if process.wait() == -signal.SIGPROF:
                raise OutOfTime(f"the work took more than {cpu_seconds:g} s of CPU time") from error
            raise WorkerDied(f"the grading process ended with status {process.returncode}") from error
        if not succeeded:
            raise result
        return result

    def _close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
            process.wait()


_pool = cache(Workers)
_creating = threading.Lock()


def workers(count: int | None = None) -> Workers:
    """The process's shared pool of that size. By default there is a worker per core, up to 8."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with _creating:
        return _pool(count or min(cores, _MOST_WORKERS_BY_DEFAULT))


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print must not reach the trainer's pipe
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, cpu_seconds = pickle.load(sys.stdin.buffer)
        # The signal ends the process, which stops even a loop in C. A busy machine does not bring it sooner.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            answer = True, function(*arguments)
        except Exception as error:
            answer = False, error
        signal.setitimer(signal.ITIMER_PROF, 0)
        try:
            answers.write(pickle.dumps(answer))
            answers.flush()
        except BrokenPipeError:
            os._exit(0)  # the trainer has gone
