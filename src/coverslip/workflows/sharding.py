"""One job's share of a job array. The last to end writes the whole result."""

from collections.abc import Callable, Iterable

from coverslip.errors import NothingLeft
from coverslip.ledger import Ledger
from coverslip.store.atomic import write_file
from coverslip.store.folder import OutputFolder
from coverslip.store.keys import key_of
from coverslip.store.locks import lock_for


def do_share(
    shard: str,
    samples: Iterable[str],
    recipe: object,
    work: Callable[[list[str]], list[str]],
    out: OutputFolder,
    ledger: Ledger,
) -> list[str] | None:
    """Return what `work` finished, or None if every share is now done."""
    (number, total), names = map(int, shard.split("/")), sorted(samples)
    out.journal += f"-{number}of{total}"
    out.claim(ledger)
    share, done = names[number - 1 :: total], []
    ledger.say(f"Shard {shard} has {len(share):,} of the {len(names):,} files.")
    try:
        done = work(share) if share else []
    except NothingLeft as error:
        ledger.say(str(error))
    marks = out.path / ".shards" / key_of(names, recipe, total)
    with lock_for(out.path, "shards"):
        write_file(marks / str(number), "")
        if len(ended := list(marks.glob("[0-9]*"))) < total:
            ledger.say(f"{len(ended)} of {total} shards are done. The last writes the lists.")
            return done
        for mark in ended:
            mark.unlink()
        marks.rmdir()
    ledger.exclusions -= ledger.failures  # they get one more try
    return None
