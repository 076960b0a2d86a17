"""Opening a store costs more than most queries, so a read inside another shares its connection and its moment."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")
_of_thread = threading.local()


def shared_when_nested(
    read: Callable[[Any], AbstractContextManager[_T]],
) -> Callable[[Any], AbstractContextManager[_T]]:
    @functools.wraps(read)
    @contextmanager
    def reading(database: Any) -> Iterator[_T]:
        if (key := str(database.folder)) in (opened := vars(_of_thread)):
            yield opened[key]
            return
        with read(database) as opened[key]:
            try:
                yield opened[key]
            finally:
                del opened[key]

    return reading
