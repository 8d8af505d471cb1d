"""Keys that name a result by all that made it, and a file by its content."""

import hashlib
import json
import os
from pathlib import Path

WHOLE_FILE_BYTES = 8 * 2**20
_BLOCKS, _BLOCK_BYTES = 32, 16 * 2**10


def key_of(*parts: object) -> str:
    """Hash values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def mark(name: str) -> str:
    """Recognises a patient or file without showing its name."""
    return key_of(name.casefold())[:16]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(path: Path) -> str:
    """Hash a small file whole, and a large one by its size and evenly spaced blocks."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if size <= WHOLE_FILE_BYTES:
            file.seek(0)
            return hashlib.sha256(file.read()).hexdigest()
        digest = hashlib.sha256(str(size).encode())
        for block in range(_BLOCKS):
            file.seek((size - _BLOCK_BYTES) * block // (_BLOCKS - 1))
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
