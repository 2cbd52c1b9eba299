"""Map a function over items in worker processes, for work that holds the GIL."""

import collections
import contextlib
import functools
import gc
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.threads import count_usable_cores

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

# The work that justifies one more worker. A spawned one must first start Python and import NumPy.
MIN_FORKED_WORKER_SECONDS = 0.05
MIN_SPAWNED_WORKER_SECONDS = 0.5
# Long enough to amortize a task's overhead, and short enough to balance the load and to cancel.
_TASK_SECONDS = 0.015
_MAX_TASK_SECONDS = 0.25
_MAX_WORKERS = 32  # the parent cannot receive the results of more
_PARENT_POLL_SECONDS = 0.5
# These libraries run native threads, whose locks a forked child would inherit in any state.
_THREADED_LIBRARIES = ("jax", "tensorflow", "torch")

_worker_function: Callable[[Any], Any]  # set in worker processes only


@contextlib.contextmanager
def map_in_processes(
    function: Callable[[_ItemT], _ResultT],
    items: Sequence[_ItemT],
    seconds: float,
    busy_seconds: float = 0,
) -> Iterator[Iterator[_ResultT]]:
    """Start workers, yield an iterator over `function(item)` for `items`, and stop them on exit.

    This process does the work itself if workers would not pay off, cannot start, or die.

    Args:
        function: A pure function. It, its results and its exceptions must be picklable.
        items: Its arguments, which must be picklable.
        seconds: An estimate of the time that one core needs for all items.
        busy_seconds: For how long the caller will hold the GIL before it iterates. No worker can
            hand over a result until then, so the first tasks are made that long.
    """
    raise_mmap_threshold()
    should_fork = can_fork()
    min_seconds = MIN_FORKED_WORKER_SECONDS if should_fork else MIN_SPAWNED_WORKER_SECONDS
    worker_count = min(count_usable_cores(), _MAX_WORKERS, len(items), int(seconds / min_seconds))
    if worker_count < 2 or _is_daemon_process():
        yield map(function, items)
        return
    tasks = _split_into_tasks(len(items), seconds, worker_count, busy_seconds)
    futures: collections.deque[Future[list[_ResultT]]] = collections.deque()
    executor = None
    try:
        # Without semaphores or spare processes, starting raises OSError or NotImplementedError.
        # Once the main thread has ended, it raises RuntimeError.
        with _defer_interrupt(), contextlib.suppress(OSError, RuntimeError):
            executor, arguments = _create_executor(function, items, worker_count, should_fork)
            for task in tasks:
                futures.append(executor.submit(_run_task, arguments[task]))
        yield _iter_results(function, items, futures)
    finally:
        with _defer_interrupt():
            for future in futures:
                future.cancel()
            if executor is not None:
                executor.shutdown()


def can_fork() -> bool:
    """Test whether forking is safe: on Linux, with no other thread that could hold a lock."""
    has_threads = threading.active_count() > 1 or any(map(sys.modules.get, _THREADED_LIBRARIES))
    return sys.platform == "linux" and not has_threads


def _is_daemon_process() -> bool:
    """Test whether this is a worker of `multiprocessing`, which may not have children."""
    import multiprocessing

    return multiprocessing.current_process().daemon


def _split_into_tasks(
    item_count: int, seconds: float, worker_count: int, busy_seconds: float
) -> list[slice]:
    """Split items that take `seconds` in all into tasks. Each worker's first may be longer."""
    first_seconds = max(min(busy_seconds, _MAX_TASK_SECONDS, seconds / worker_count), _TASK_SECONDS)
    first_size, size = (
        max(int(item_count * task_seconds / seconds), 1)
        for task_seconds in (first_seconds, _TASK_SECONDS)
    )
    split = min(first_size * worker_count, item_count)
    starts = [*range(0, split, first_size), *range(split, item_count, size), item_count]
    return list(itertools.starmap(slice, itertools.pairwise(starts)))


@contextlib.contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Record a first Ctrl-C, and raise it on exit.

    Inside an executor's code, `KeyboardInterrupt` can leave a lock held and so hang the shutdown.
    """
    is_interrupted = False

    def record_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield
        return
    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if is_interrupted:
            raise KeyboardInterrupt


def _iter_results(
    function: Callable[[_ItemT], _ResultT],
    items: Sequence[_ItemT],
    futures: "collections.deque[Future[list[_ResultT]]]",
) -> Iterator[_ResultT]:
    """Yield the results of `futures` in order, then compute those that no worker has."""
    done_count = 0
    with contextlib.suppress(OSError, RuntimeError):  # `BrokenExecutor` is a RuntimeError
        while futures:
            with _defer_interrupt():
                results = futures.popleft().result()
            done_count += len(results)
            yield from results
    yield from map(function, items[done_count:])


def _create_executor(
    function: Callable[[Any], Any], items: Sequence[Any], worker_count: int, should_fork: bool
) -> tuple["Executor", Sequence[Any]]:
    """Return a process pool, and the argument to send to it for each of `items`."""
    if not should_fork:
        # Unlike the standard library's pool, loky's does not run the user's `__main__` again.
        from loky import ProcessPoolExecutor as SpawningExecutor

        setup = functools.partial(_initialize_worker, function, os.getpid())
        return SpawningExecutor(worker_count, initializer=setup), items
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # A forked worker inherits `items`, so only their indices are sent.
    setup = functools.partial(_initialize_worker, lambda index: function(items[index]), os.getpid())
    context = multiprocessing.get_context("fork")
    return ProcessPoolExecutor(worker_count, context, initializer=setup), range(len(items))


def _initialize_worker(function: Callable[[Any], Any], parent_id: int) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a forked worker inherits the program's handler
    gc.disable()  # a collection would copy the pages that are shared with the parent
    raise_mmap_threshold()
    if os.name == "posix":  # elsewhere a parent's id outlives it
        threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """End this worker once its parent is gone, as after SIGKILL."""
    while os.getppid() == parent_id:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _run_task(arguments: Sequence[Any]) -> list[Any]:
    return list(map(_worker_function, arguments))
