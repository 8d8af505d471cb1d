"""Files with the same content, which would put one image on both sides of a split."""

from collections.abc import Mapping

from coverslip.cohort.link import Cohort
from coverslip.errors import count, some
from coverslip.ledger import Ledger


def drop_duplicates(cohort: Cohort, contents: Mapping[str, str], ledger: Ledger) -> Cohort:
    """Leave out all copies that belong to different patients: nothing says which row is right."""
    files = cohort.links.drop_duplicates("sample")
    files = files.assign(content=files["sample"].map(contents))
    dropped, harmless = set(), []
    for _, copies in files[files.duplicated("content", keep=False)].groupby("content"):
        names = list(copies["sample"])
        if copies["patient"].nunique() == 1:
            harmless.append(" = ".join(names))
            continue
        dropped.update(names)
        for name in names:
            others = some(other for other in names if other != name)
            ledger.exclude(name, "duplicate", f"same content as {others}, under another patient")
    if dropped:
        ledger.rule(
            f"Left out {count(len(dropped), 'file')} whose content appears under several patients."
        )
    if harmless:
        ledger.rule(f"Identical files within one patient were kept: {some(sorted(harmless), 3)}.")
    return cohort.keep(set(files["sample"]) - dropped)
