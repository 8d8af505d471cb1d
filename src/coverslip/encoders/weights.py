"""Finding an encoder's weights: in the user's folder, or on the hub."""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from coverslip.encoders.record import WEIGHT_FILES, AnyEncoder, Record, SlideEncoder
from coverslip.encoders.registry import find_encoder
from coverslip.errors import CoverslipError, some
from coverslip.store.atomic import atomic
from coverslip.store.folder import file_name
from coverslip.store.keys import hash_file

Kind = TypeVar("Kind", bound=Record)


@cache
def _hash(path: Path, size: int, modified: int) -> str:
    return hash_file(path)


def checksum(path: Path) -> str:
    return _hash(path, path.stat().st_size, path.stat().st_mtime_ns)


def _place(repository: str, file: str) -> dict[str, Any]:
    kind = "dataset" if repository.startswith("datasets/") else None
    return {"repo_id": repository.removeprefix("datasets/"), "filename": file, "repo_type": kind}


def from_hub(
    name: str, places: tuple[tuple[str, str], ...], revision: str | None = None, dry: bool = False
) -> Path:
    """The first of some files that can be had. `dry` only proves that one can."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    errors = []
    for repository, file in places:
        try:
            found = hf_hub_download(**_place(repository, file), revision=revision, dry_run=dry)
        except Exception as error:  # the hub's errors depend on its HTTP library
            errors.append(error)
        else:
            return Path(found if isinstance(found, str) else found.local_path)
    page, cause = f"https://huggingface.co/{places[0][0]}", errors[0].__cause__ or errors[0]
    refused = getattr(getattr(cause, "response", None), "status_code", None) == 403
    if refused or isinstance(errors[0], GatedRepoError):
        raise CoverslipError(
            f"{name}: the hub refuses its weights, which may be gated. Ask for access at {page}, "
            "then run `hf auth login` with a token that may read gated repositories. If you hold "
            "the weights, pass --weights."
        )
    if isinstance(errors[0], RepositoryNotFoundError):
        raise CoverslipError(f"{name}: {page} does not exist, or is private. Check its name.")
    raise CoverslipError(
        f"{name}: cannot download {places[0][1]} from {page} ({type(errors[0]).__name__}). Check "
        "the connection. On a node without one, first run "
        f"`coverslip encoders download {name}` elsewhere, with the same HF_HOME."
    )


def _fetch(record: Record, dry: bool = False) -> Path:
    weights = record.weights
    if not weights.path and not weights.hub:
        raise CoverslipError(
            f"{record.name}: its weights are not on the hub. Download {weights.page_file} by the "
            f"link at {weights.page}, and pass its folder as --weights."
        )
    return weights.path or from_hub(record.name, weights.hub, weights.revision, dry)


def parts_of(records: list[AnyEncoder]) -> list[AnyEncoder]:
    """Each record that has a checkpoint of its own, a slide encoder's tile encoder included."""
    tiles = [record.tiles for record in records if isinstance(record, SlideEncoder)]
    parts = {record.name: record for record in (*records, *tiles)}.values()
    return [part for part in parts if not getattr(part, "build", None)]


def require_access(records: list[AnyEncoder]) -> None:
    """Raise now what fetching the weights would raise. It downloads nothing."""
    from huggingface_hub import try_to_load_from_cache

    for part in parts_of(records):
        revision = part.weights.revision
        held = (
            try_to_load_from_cache(**_place(*place), revision=revision)
            for place in part.weights.hub
        )
        if not any(isinstance(path, str) for path in held):
            _fetch(part, dry=True)


def with_file(record: Kind) -> Kind:
    """The record with its weights' path and checksum, downloaded if need be."""
    path, expected = _fetch(record), record.weights.sha256
    if expected and checksum(path) != expected:
        fix = "Download it again." if record.weights.path else "Delete it to download it again."
        raise CoverslipError(f"{path.resolve()}: is not the published {record.name}. {fix}")
    return replace(record, weights=replace(record.weights, path=path, sha256=checksum(path)))


def identified(record: AnyEncoder) -> AnyEncoder:
    """The record with every checksum known. Stored features can then be looked up."""
    record = record if record.weights.sha256 else with_file(record)
    if isinstance(record, SlideEncoder) and not record.tiles.weights.sha256:
        return replace(record, tiles=with_file(record.tiles))
    return record


def _in_folder(record: Record, folder: Path, alone: bool) -> Path | None:
    if folder.is_file():
        return folder if alone else None
    own = {record.name, *(repository.rpartition("/")[2] for repository, _ in record.weights.hub)}
    homes = sorted(p for p in folder.iterdir() if p.name.casefold() in map(str.casefold, own))
    names = record.weights.file_names
    # Many models share a file name and a shape, and would load each other's weights.
    generic = () if alone else WEIGHT_FILES
    files = [home / name for home in homes for name in names]
    files += [folder / name for name in names if name not in generic]
    return next((file for file in files if file.is_file()), None)


def look_in(folder: Path | None, records: list[AnyEncoder]) -> list[AnyEncoder]:
    """Point the records at the files that `folder` holds. The others stay on the hub."""
    parts = parts_of(records)
    if not folder or not parts:
        return records
    if not folder.exists():
        raise CoverslipError(f"{folder}: no such file or folder. Check --weights.")
    alone = len(parts if folder.is_file() else records) == 1
    files = {part.name: _in_folder(part, folder, alone) for part in parts}
    if not any(files.values()):
        wanted = some(f"{part.name}/{part.weights.file_names[0]}" for part in parts)
        raise CoverslipError(f"{folder}: holds no such weights. --weights needs {wanted} in it.")

    def pointed(record: Kind) -> Kind:
        path = files.get(record.name) or record.weights.path
        return replace(record, weights=replace(record.weights, path=path))

    return [
        pointed(replace(r, tiles=pointed(r.tiles))) if isinstance(r, SlideEncoder) else pointed(r)
        for r in records
    ]


def download_encoder(name: str, weights: str | Path | None = None) -> Path:
    """Fetch an encoder's weights into the hub's cache, or the folder `weights`, for offline use."""
    record = find_encoder(name)
    parts = parts_of([record])
    if not parts and (weights or not record.weights.path):
        raise CoverslipError(f"{name}: is not in the catalogue. Copy its own folder instead.")
    paths = [_fetch(with_file(part)) for part in parts] or [_fetch(record)]
    for place, part in enumerate(parts if weights else ()):
        copy = Path(weights or "").expanduser() / file_name(part.name) / paths[place].name
        if copy.exists() and checksum(copy) != checksum(paths[place]):
            raise CoverslipError(f"{copy}: holds other weights. Move it, or choose another folder.")
        with atomic(copy) as partial:
            shutil.copyfile(paths[place], partial)
        paths[place] = copy
    return paths[0]
