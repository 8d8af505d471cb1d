"""What a TCGA barcode says about a slide."""

import re

_BARCODE = re.compile(r"(TCGA-\w\w-\w{4})(?:-(\d\d)\w?(?:-\w\w-([A-Z]{2}))?|(?!\w))", re.IGNORECASE)


def _barcode(sample: str) -> re.Match[str] | None:
    return _BARCODE.match(sample.rpartition("/")[2])


def tcga_patient(sample: str) -> str | None:
    barcode = _barcode(sample)
    return barcode[1].upper() if barcode else None


def sample_type(sample: str) -> int | None:
    """1 is a primary tumour, 2 a recurrence, 6 a metastasis; from 10 on it is no tumour."""
    barcode = _barcode(sample)
    return int(barcode[2]) if barcode and barcode[2] else None


def unfit_for_pooling(samples: list[str]) -> dict[str, str]:
    """Those of one patient's slides that must stay out of the pool, each with the reason."""
    barcodes = {sample: barcode for sample in samples if (barcode := _barcode(sample))}
    unfit = {
        sample: f"not a tumour slide (TCGA sample type {barcode[2]})"
        for sample, barcode in barcodes.items()
        if barcode[2] and int(barcode[2]) >= 10
    }
    slides = {s: b[3].upper() for s, b in barcodes.items() if b[3] and s not in unfit}
    if "DX" in slides.values():
        reason = "a frozen slide, and the patient has a diagnostic one"
        unfit |= {sample: reason for sample, kind in slides.items() if kind != "DX"}
    return unfit
