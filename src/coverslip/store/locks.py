"""Keeping two jobs off the same work. The system frees a dead job's locks, and no one else can."""

import errno
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from coverslip.store.keys import key_of


class _Lock(FileLock):
    """Where the file system has no locks, jobs go without: a marker file would outlive its job."""

    def acquire(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().acquire(*arguments, **options)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK):
                raise


def lock_for(store: Path, name: str) -> BaseFileLock:
    (store / ".locks").mkdir(parents=True, exist_ok=True)
    return _Lock(store / ".locks" / key_of(name), thread_local=False, fallback_to_soft=False)
