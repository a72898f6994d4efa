"""One pool of threads for kernels that release the GIL. Numba's own pools survive neither forks nor nesting."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache

# Waking a thread takes about as long as a kernel takes for this many values.
MIN_VALUES_PER_TASK = 200_000
TASKS_PER_THREAD = 4


@cache
def thread_count() -> int:
    """The cores this process may use, or NUMBA_NUM_THREADS, which joblib lowers in its workers."""
    import numba

    return numba.config.NUMBA_NUM_THREADS


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="gpusketch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def split_among_threads(count: int, values_each: float, work: Callable[[int, int], None]) -> None:
    """Calls ``work(start, stop)`` on runs that cover ``range(count)``."""
    if count * values_each < 2 * MIN_VALUES_PER_TASK or count == 1 or (threads := thread_count()) == 1:
        work(0, count)
        return
    tasks = min(count, int(count * values_each) // MIN_VALUES_PER_TASK, threads * TASKS_PER_THREAD)
    waiting = iter(range(tasks))

    def take_tasks() -> None:
        for task in waiting:
            work(count * task // tasks, count * (task + 1) // tasks)

    helpers = [_pool().submit(copy_context().run, take_tasks) for _ in range(min(threads, tasks) - 1)]
    try:
        take_tasks()
    finally:
        for _ in waiting:  # after an error or Ctrl-C, helpers take nothing new
            pass
        # A helper that has not started is not needed, and waiting for it could deadlock a nested call.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
