"""Descriptors of files on a disk. Opening one costs as much as inflating a basket, and far more on a shared disk."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

_SPARE = threading.Semaphore(max(0, os.sysconf("SC_OPEN_MAX") // 4))  # that all threads together may keep open


class LocalFile:
    """A file that is opened for each use, unless it is `kept_open`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.kept: int | None = None

    @contextmanager
    def _briefly(self) -> Iterator[int]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def opened(self) -> AbstractContextManager[int]:
        """Its descriptor, within a block."""
        return self._briefly() if self.kept is None else nullcontext(self.kept)


@contextmanager
def kept_open(files: Iterable[LocalFile]) -> Iterator[None]:
    """Keep as many of the files open as the process can spare. One that does not open will say so when it is read."""
    with ExitStack() as stack:
        for file in files:
            if _SPARE.acquire(blocking=False):
                stack.callback(_SPARE.release)
                stack.callback(setattr, file, "kept", None)
                with suppress(OSError):
                    file.kept = stack.enter_context(file.opened())
        yield
