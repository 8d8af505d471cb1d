"""The published sets for tertiary lymphoid structures, and GMT files."""

from dataclasses import dataclass
from pathlib import Path

from coverslip.cohort.sheets import read_text
from coverslip.errors import CoverslipError, some

MAX_SETS = 50_000
# Former symbols and protein names of the genes below. PTLP is a misprint in copies of one list.
_FORMER = {"IGJ": "JCHAIN", "MGC29506": "MZB1", "BLR1": "CXCR5", "PTLP": "PLTP", "CD20": "MS4A1"}
_FORMER |= {"CD138": "SDC1", "BCMA": "TNFRSF17", "PD-1": "PDCD1", "CD62L": "SELL"}
_FORMER |= {"DC-LAMP": "LAMP3"}
_TLS = {
    ("TLS_12_CHEMOKINE", "Coppola et al., Am J Pathol 2011; Messina et al., Sci Rep 2012"): (
        "CCL2 CCL3 CCL4 CCL5 CCL8 CCL18 CCL19 CCL21 CXCL9 CXCL10 CXCL11 CXCL13"
    ),
    ("TLS_9_GENE", "Cabrita et al., Nature 2020"): (
        "CD79B CD1D CCR6 LAT SKAP1 CETP EIF1AY RBP5 PTGDS"
    ),
    ("TLS_7_GENE", "Cabrita et al., Nature 2020"): "CCL19 CCL21 CXCL13 CCR7 CXCR5 SELL LAMP3",
    ("TLS_IMPRINT", "Meylan et al., Immunity 2022"): (
        "IGHA1 IGHG1 IGHG2 IGHG3 IGHG4 IGHGP IGHM IGKC IGLC1 IGLC2 IGLC3 JCHAIN CD79A FCRL5 MZB1 "
        "SSR4 XBP1 TRBC2 IL7R CXCL12 LUM C1QA C7 CD52 APOE PLTP PTGDS PIM2 DERL3"
    ),
    ("TLS_TFH", "Gu-Trantien et al., J Clin Invest 2013"): (
        "CXCL13 CD200 FBLN7 ICOS SGPP2 SH2D1A TIGIT PDCD1"
    ),
    ("TLS_TH1_B_CELL", "Hennequin et al., OncoImmunology 2016"): (
        "CD4 CCR5 CXCR3 CSF2 IGSF6 IL2RA CD38 CD40 CD5 MS4A1 SDC1 GFI1 IL1R1 IL1R2 IL10 CCL20 "
        "IRF4 TRAF6 STAT5A"
    ),
    ("TLS_PLASMA_CELL", "Kroeger et al., Clin Cancer Res 2016"): "TNFRSF17",
}


@dataclass(frozen=True)
class GeneSet:
    name: str
    source: str
    genes: tuple[str, ...]


def symbol(name: str) -> str:
    """In capitals, without an Ensembl id's version or an id across a bar."""
    name, _, beside = name.strip().upper().partition("|")
    name = beside if name.startswith("ENS") and beside else name
    return name.partition(".")[0] if name.startswith("ENS") else _FORMER.get(name, name)


def _read_gmt(path: Path) -> list[GeneSet]:
    lines = (
        [cell.strip(' "') for cell in line.split("\t")] for line in read_text(path).splitlines()
    )
    sets = []
    for number, (name, *rest) in enumerate(lines, 1):
        genes = tuple(dict.fromkeys(symbol(cell) for cell in rest[1:] if cell))
        if name and genes:
            sets.append(GeneSet(name, rest[0], genes))
        elif (name or genes) and not name.startswith("#"):
            raise CoverslipError(
                f"{path}: line {number} is no gene set. A GMT line has a name, a description and "
                "the genes, with tabs between them."
            )
    if not 0 < len(sets) <= MAX_SETS:
        raise CoverslipError(f"{path}: holds {len(sets):,} gene sets. Give 1 to {MAX_SETS:,}.")
    return sets


def read_gene_sets(names: list[str]) -> list[GeneSet]:
    """Each name is `tls` or a GMT file."""
    built_in = [GeneSet(*titles, tuple(genes.split())) for titles, genes in _TLS.items()]
    sets: dict[str, GeneSet] = {}
    for name in names:
        for own in built_in if name == "tls" else _read_gmt(Path(name)):
            if set(sets.setdefault(own.name, own).genes) != set(own.genes):
                raise CoverslipError(
                    f"{name}: two different sets are called {own.name}. Rename one."
                )
    if taken := {"sample", "patient", "group", "used", "rna_cohort"} & set(map(str.casefold, sets)):
        raise CoverslipError(
            f"{some(names)}: rename the set {some(taken)}, which is a column's name."
        )
    return list(sets.values())
