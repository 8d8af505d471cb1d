from pathlib import Path

import pandas as pd
import pytest

from coverslip import CoverslipError
from coverslip.cohort.duplicates import drop_duplicates
from coverslip.cohort.link import link
from coverslip.cohort.sources import Sample, Source, find_samples
from coverslip.cohort.table import table_from_frame
from coverslip.cohort.targets import labelled_target, with_positive
from coverslip.ledger import Ledger
from coverslip.settings.sources import Settings


def linked(files, columns, ledger=None, id=None, patient=None):
    samples = {name: Sample(name, Path(f"{name}.svs")) for name in files}
    table = table_from_frame(pd.DataFrame(columns), "table")
    settings = Settings.parse({"source": ".", "out": ".", "id": id, "patient": patient})
    return link(table, Source(Path("slides"), "slides", samples), settings, ledger or Ledger())


def patients(cohort):
    return dict(zip(cohort.links["sample"], cohort.links["patient"], strict=True))


def target(cohort, ledger=None, level=None, positive=None):
    level = level or cohort.rows_name
    return with_positive(labelled_target(cohort, "y", ledger or Ledger(), level=level), positive)


@pytest.mark.parametrize(
    "cell", ["a.1", "a.1.svs", "x/a.1", "A.1.SVS", r"D:\scans\site\x\a.1.svs", "a.1.h5", " a.1 "]
)
def test_any_unique_ending_names_a_file(cell):
    cohort = linked(["site/x/a.1", "site/x/a.2"], {"file": [cell, "a.2"], "Patient ID": ["p", "q"]})
    assert patients(cohort) == {"site/x/a.1": "p", "site/x/a.2": "q"}


def test_an_ambiguous_name_shows_both_files():
    with pytest.raises(CoverslipError, match=r"'s' could mean x/s\.svs, y/s\.svs"):
        linked(["x/s", "y/s"], {"file": ["s"], "patient": ["p"]})


def test_letter_case_or_a_leading_dot_tells_namesakes_apart():
    columns = {"file": ["./s", "old/s", "T", "t"], "patient": list("pqrs")}
    assert patients(linked(["s", "old/s", "T", "t"], columns)) == {
        "T": "r",
        "old/s": "q",
        "s": "p",
        "t": "s",
    }


def test_files_that_differ_only_in_extension_keep_it(tmp_path):
    for name in ("s.svs", "s.ndpi", "t.svs", "._t.svs", "notes.txt"):
        (tmp_path / name).touch()
    assert list(find_samples([tmp_path], Ledger()).samples) == ["s.ndpi", "s.svs", "t"]


def test_the_patient_is_never_guessed():
    columns = {"file": ["a", "b"], "who": ["p", "p"]}
    with pytest.raises(CoverslipError, match="--patient 'file'"):
        linked(["a", "b"], columns)
    assert patients(linked(["a", "b"], columns, patient="file")) == {"a": "a", "b": "b"}
    with pytest.raises(CoverslipError, match="could each be the patient"):
        linked(["a", "b"], columns | {"patient": ["p", "p"], "case_id": ["1", "2"]})


def test_a_patient_typed_in_another_case_is_the_same_patient():
    cohort = linked(["a", "b", "c"], {"file": ["a", "b", "c"], "patient": ["P1", "p1 ", "P1"]})
    assert set(patients(cohort).values()) == {"P1"}


def test_one_file_under_two_patients_names_the_rows():
    with pytest.raises(CoverslipError, match="rows 2, 3 give the file a to different patients"):
        linked(["a"], {"file": ["a", "a.svs"], "patient": ["p", "q"]})


def test_rows_that_name_patients_pool_their_files():
    files = ["P1_a", "P1_b", "P10_a", "P2/scan"]
    units = target(linked(files, {"patient": ["P1", "P10", "P2"], "y": [1, 0, 0]})).units
    assert list(units["files"]) == [("P1_a", "P1_b"), ("P10_a",), ("P2/scan",)]


def test_a_tcga_pool_takes_tumour_slides_diagnostic_first():
    ends = ("0001-01Z-00-DX1.X", "0001-01A-01-TS1.X", "0001-11A-01-TS1.X", "0002-01A-01-BS1.X")
    files, ledger = [f"TCGA-AA-{end}" for end in ends], Ledger()
    cohort = linked(files, {"barcode": ["TCGA-AA-0001", "TCGA-AA-0002"], "y": [1, 0]})
    assert list(target(cohort, ledger).units["files"]) == [(files[0],), (files[3],)]
    assert list(ledger.excluded()["sample"]) == files[1:3]


def test_a_patients_labels_may_differ_unless_pooled():
    cohort = linked(["a", "b"], {"file": ["a", "b"], "patient": ["p", "p"], "y": ["x", "z"]})
    assert list(target(cohort).units["label"]) == ["x", "z"]
    with pytest.raises(CoverslipError, match="rows 2, 3 give patient p different values of 'y'"):
        target(cohort, level="patient")


def test_unmatched_files_and_rows_are_listed_with_near_matches():
    ledger = Ledger()
    linked(["a", "slide_12"], {"file": ["a", "slide-12"], "patient": ["p", "q"]}, ledger)
    listed = ledger.excluded().set_index("stage")["reason"]
    assert listed["no file"].endswith("slide_12") and listed["no row"].endswith("slide-12")
    with pytest.raises(CoverslipError, match=r"no row names a file.*slide_12.*'other'"):
        linked(["slide_12"], {"file": ["other"], "patient": ["p"]})


@pytest.mark.parametrize(
    ("labels", "classes", "positive"),
    [
        (["Yes", "yes", "Yes", "no", "N/A", "[Not Available]"], ["no", "Yes"], "Yes"),
        (["1.0", "1", "1", "0", "", "NaN"], ["0", "1"], "1"),
        (["MSS", "MSS", "MSI", "MSS", "'--", "unknown"], ["MSI", "MSS"], "MSI"),
        (["ER pos", "ER pos", "ER pos", "ER neg", "", ""], ["ER neg", "ER pos"], "ER pos"),
        (["HER2+", "HER2+", "HER2+", "HER2-", "", ""], ["HER2+", "HER2-"], "HER2+"),
        (["idc", "idc", "idc", "non_idc", "", ""], ["idc", "non_idc"], "idc"),
        (["+", "+", "+", "-", "", ""], ["+", "-"], "+"),
        (["10", "2", "none", "2", "-", ""], ["2", "10", "none"], None),
    ],
)
def test_labels_as_people_type_them(labels, classes, positive):
    found = target(linked("abcdef", {"patient": list("abcdef"), "y": labels}))
    assert (found.classes, found.positive, len(found.units)) == (classes, positive, 4)


def test_one_image_under_two_patients_is_left_out():
    cohort, ledger = linked("abcd", {"file": list("abcd"), "patient": list("pqrr")}), Ledger()
    kept = drop_duplicates(cohort, {"a": "1", "b": "1", "c": "2", "d": "2"}, ledger)
    assert list(kept.links["sample"]) == ["c", "d"]
    assert list(ledger.excluded()["stage"]) == ["duplicate"] * 2
