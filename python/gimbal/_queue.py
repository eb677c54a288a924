"""Work that is done later, in order of arrival, by a bounded number of threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable


class Queue:
    """Threads end when nothing waits, so the interpreter exits once all work is done."""

    def __init__(self, most_threads: int) -> None:
        self._most_threads = most_threads
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Callable[[], object]] = deque()
        self._threads = 0
        self._process = os.getpid()

    def add(self, work: Callable[[], object]) -> None:
        if self._process != os.getpid():  # The threads and their work stayed with the parent.
            self._reset()
        with self._lock:
            if self._threads < self._most_threads:
                threading.Thread(target=self._drain).start()
                self._threads += 1
            self._waiting.append(work)

    def _take(self) -> Callable[[], object] | None:
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._threads -= 1
            return None

    def _drain(self) -> None:
        while work := self._take():
            try:
                work()
            except BaseException:
                failure = (*sys.exc_info(), threading.current_thread())
                threading.excepthook(threading.ExceptHookArgs(failure))
