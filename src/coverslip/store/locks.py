"""Keeping two jobs off the same work. The system frees a dead job's locks, and no one else can."""

from pathlib import Path

from filelock import BaseFileLock, FileLock

from coverslip.store.keys import key_of


def lock_for(store: Path, name: str) -> BaseFileLock:
    (store / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(store / ".locks" / key_of(name), thread_local=False)
