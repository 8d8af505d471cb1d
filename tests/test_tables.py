import zipfile

import numpy as np
import pandas as pd
import pytest
from builders import bag_cohort, cli, reasons, write_bags

import coverslip
from coverslip import CoverslipError
from coverslip.cohort.table import numbers, read_table


def text(table, **options):
    return table.to_csv(index=False, **options)


def excel(table, path):
    with pd.ExcelWriter(path := path.with_suffix(".xlsx")) as book:
        pd.DataFrame([["Read me", "first"]]).to_excel(book, sheet_name="Notes")
        pd.DataFrame([["Cohort of 2026"]]).to_excel(
            book, sheet_name="Data", header=False, index=False
        )
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    return path


SAVED = {
    "semicolons": lambda t: text(t, sep=";", decimal=",").encode("cp1252"),
    "byte-order mark": lambda t: text(t, lineterminator="\r\n").encode("utf-8-sig"),
    "unicode text": lambda t: text(t, sep="\t").encode("utf-16"),
    "title": lambda t: f"Cohort, by label,,\nsep=,\n\n{text(t)}".encode(),
    "comments": lambda t: (
        f"#Slide\tPatient\tLabel\tFold\tAge\n#1\t1\t1\t1\t1\n{text(t, sep=chr(9))}".encode()
    ),
    "empty rows": lambda t: text(t).replace("\n", "\n,,,,\n\n").encode(),
    "spaces": lambda t: text(t).replace(",", " ,\xa0 ").encode(),
    "letter case": lambda t: text(
        t.rename(columns=str.upper).assign(SLIDE=t["slide"].str.upper())
    ).encode(),
    "repeated rows": lambda t: text(pd.concat([t, t[::-1]])).encode(),
    "float folds": lambda t: text(t.astype({"fold": float}), sep=";", decimal=",").encode(),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    table = bag_cohort(folder / "bags").assign(age=np.arange(30) + 40.5)
    table["label"] = table["label"].replace("yes", "sévère")

    def predictions(source):
        options = {"target": "label", "split": "fold", "where": "age>41", "model": "logistic"}
        result = coverslip.run(folder / "bags", source, out=folder / "out", **options)
        return result.predictions.drop(columns="target")

    return table, predictions, predictions(table)


@pytest.mark.parametrize("way", [*SAVED, "excel"])
def test_a_table_saved_in_any_ordinary_way_gives_the_same_predictions(clean, tmp_path, way):
    (table, predictions, expected), path = clean, tmp_path / "table.csv"
    path = excel(table, path) if way == "excel" else (path.write_bytes(SAVED[way](table)), path)[1]
    assert len(expected) == 29
    pd.testing.assert_frame_equal(predictions(path), expected, check_exact=True)


def check(tmp_path, ids, table, **options):
    """Check `table` against one small feature file for each id."""
    write_bags(tmp_path / "bags", {name: np.full((1, 2), i) for i, name in enumerate(ids)})
    return coverslip.check(tmp_path / "bags", table, **options)


def test_ids_stay_text(tmp_path):
    ids = ["007", "7", "1e5", "NA", "100000"]
    (tmp_path / "t.csv").write_text("patient,y\n" + "".join(f"{name},a\n" for name in ids))
    check(tmp_path, ids, tmp_path / "t.csv", out=tmp_path / "out")
    saved = read_table(tmp_path / "out/files.csv").cells
    assert list(saved["sample"]) == list(saved["patient"]) == sorted(ids)


def test_an_unquoted_separator_is_refused_not_shifted(tmp_path):
    (tmp_path / "t.csv").write_text("patient,note,y\na,fine,1\nb,pale, folded,0\nc,fine,1\n")
    with pytest.raises(CoverslipError, match="row 3 has 4 cells"):
        read_table(tmp_path / "t.csv")


def test_a_cell_merged_down_several_rows_fills_them(tmp_path):
    table = pd.DataFrame({"patient": ["p", "p", "q"], "slide": ["a", "b", "c"], "y": 1})
    table.set_index(["patient", "slide"]).to_excel(tmp_path / "t.xlsx", merge_cells=True)
    assert list(read_table(tmp_path / "t.xlsx").cells["patient"]) == ["p", "p", "q"]


def test_a_comma_that_could_group_thousands_is_refused():
    assert numbers(pd.Series(["1,234", "0,5", "NA"]), "t").tolist()[:2] == [1.234, 0.5]
    with pytest.raises(CoverslipError, match="decimals or thousands"):
        numbers(pd.Series(["1,234", "56"], name="days"), "t")


PEOPLE = pd.DataFrame(
    {
        "patient": list("abcd"),
        "stage": ["I", "II", "III, late", ""],
        "age in years": [30, 50, 70, None],
    }
)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("stage=i,ii", "ab"),
        ("Stage != I", "bcd"),
        ('stage in ["III, late", "I"]', "ac"),
        ("stage not in ('I', 'II')", "cd"),
        ("stage=", "d"),
        ("age in years>=50", "bc"),
        (["age in years<60", "stage==II"], "b"),
    ],
)
def test_where_selects_rows(tmp_path, where, kept):
    result = check(tmp_path, "abcd", PEOPLE, where=where)
    assert "".join(result.files["sample"]) == kept
    assert len(result.excluded.query("stage == 'where'")) == 4 - len(kept)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("stage!=IV", "no row has 'IV'"),
        ("stage>2", "plain numbers"),
        ("print(1)", "not of the form"),
    ],
)
def test_a_faulty_condition_is_refused(tmp_path, where, message):
    with pytest.raises(CoverslipError, match=message):
        check(tmp_path, "abcd", PEOPLE, where=where)


def test_classes_take_the_declared_order(tmp_path):
    table = pd.DataFrame({"patient": list("abc"), "y": ["High", "low", "mid"]})
    result = check(tmp_path, "abc", table, target="y", order="low,mid,high")
    assert list(result.classes["label"]) == ["low", "mid", "High"]
    assert (
        "also holds 'mid'"
        in check(tmp_path, "abc", table, target="y", order="low,high").problems[0]
    )


@pytest.mark.parametrize("slides_first", [True, False])
def test_a_slide_table_and_a_clinical_table_join_on_the_patient(tmp_path, slides_first):
    table = bag_cohort(tmp_path / "bags", patients=12, slides=2)
    table[["slide", "patient"]].to_csv(tmp_path / "slides.csv", index=False)
    clinical = (
        table[["patient", "label"]].drop_duplicates()[1:].rename(columns={"patient": "Case ID"})
    )
    clinical.to_excel(tmp_path / "clinical.xlsx", index=False)
    first, second = [tmp_path / "slides.csv", tmp_path / "clinical.xlsx"][
        :: 1 if slides_first else -1
    ]
    flags = "--target", "label", "--model", "logistic", "--out", tmp_path / "out"
    assert cli("run", tmp_path / "bags", first, "--table", second, *flags).exit_code == 0
    result = coverslip.run(tmp_path / "out/study.toml")
    columns = ["patient", "label"]
    assert result.predictions[columns].to_numpy().tolist() == table[columns][2:].to_numpy().tolist()
    assert set(reasons(result)) == {"s000_0", "s000_1"}


def test_folders_and_their_tables_are_pooled(tmp_path):
    tables = []
    for seed, site in enumerate(("north", "south")):
        table = bag_cohort(tmp_path / site, patients=6, seed=seed)
        tables.append(
            table.assign(slide=f"{site}/" + table["slide"], patient=site + table["patient"])
        )
    result = coverslip.check([tmp_path / "north", tmp_path / "south"], tables, target="label")
    assert result.classes["patients"].tolist() == [6, 6] and not result.problems
    assert result.files["sample"].iloc[-1] == "south/s005_0"


def survival(tmp_path, columns, **options):
    table = pd.DataFrame({"patient": list("abc"), **columns})
    result = check(tmp_path, "abc", table, **options)
    return result.problems if result.survival is None else result.survival.to_numpy().tolist()


@pytest.mark.parametrize(
    ("codes", "flags"),
    [
        ([1, 0, 1], {"event": "s"}),
        ([0, 1, 0], {"censored": "s"}),
        (["1:DECEASED", "0:LIVING", "Dead"], {"event": "s"}),
        ([2, 1, 2], {"event": "s", "event_value": 2}),
    ],
)
def test_every_coding_of_events_gives_one_result(tmp_path, codes, flags):
    assert survival(tmp_path, {"t": [0, 5.5, -1], "s": codes}, time="t", **flags) == [
        [0, 1],
        [5.5, 0],
    ]


def test_the_direction_of_events_is_never_guessed(tmp_path):
    columns = {"t": [1, 2, 3], "s": [1, 2, 1]}
    assert "--event-value" in survival(tmp_path, columns, time="t", event="s")[0]
    assert "either --event" in survival(tmp_path, columns, time="t")[0]


@pytest.mark.parametrize(
    ("ends", "days"),
    [
        (["2020-02-03", "2020-01-15", "3 Feb 2020"], [33, 14, 33]),
        (["03.02.2020", "15.01.2020", "3/2/2020"], [33, 14, 33]),
        (["2/3/2020", "1/15/2020", "2020/02/03"], [33, 14, 33]),
        (["2/3/2020", "1/5/2020", "2/3/2020"], "day or month"),
        (["2/3/20", "2020-01-15", "43864"], "not a full date"),
    ],
)
def test_time_from_two_dates(tmp_path, ends, days):
    columns = {"from": "2020-01-01", "to": ends, "s": 1}
    found = survival(tmp_path, columns, start="from", time="to", event="s")
    assert days in found[0] if isinstance(days, str) else [row[0] for row in found] == days


CBIO = {"time": "OS_MONTHS", "event": "OS_STATUS"}
MCAT = {"time": "survival_months", "censored": "censorship"}
GDC = {"time": "demographic.days_to_death", "follow_up": "diagnoses.days_to_last_follow_up"}
OLD_GDC = {"time": "days_to_death", "follow_up": "days_to_last_follow_up", "event": "vital_status"}
BIOTAB = {"time": "death_days_to", "follow_up": "last_contact_days_to", "event": "vital_status"}
CDR = {"time": "OS.time", "event": "OS", "where": "type=HNSC"}


@pytest.mark.parametrize(
    ("name", "ids", "options", "expected"),
    [
        (
            "cbioportal_paad/data_clinical_patient.txt",
            "PATIENT_ID",
            CBIO,
            "185 patients with 100 events",
        ),
        (
            "cbioportal_hnsc/data_clinical_patient.txt",
            "PATIENT_ID",
            CBIO,
            "528 patients with 224 events; usable, 526 with 223",
        ),
        (
            "gdc_coad/clinical.tsv",
            "cases.submitter_id",
            GDC | {"event": "demographic.vital_status"},
            "458 patients with 102 events",
        ),
        ("gdc_lusc_2018/clinical.tsv", "submitter_id", OLD_GDC, "504 patients with 220 events"),
        (
            "TCGA-CDR-SupplementalTableS1.xlsx",
            "bcr_patient_barcode",
            CDR,
            "528 patients with 223 events",
        ),
        (
            "xena/TCGA-COAD.survival.tsv",
            "_PATIENT",
            {"time": "OS.time", "event": "OS"},
            "437 patients with 95 events",
        ),
        (
            "biotab/nationwidechildrens.org_clinical_patient_paad.txt",
            "bcr_patient_barcode",
            BIOTAB,
            "185 patients",
        ),
        ("survpath/tcga_hnsc.csv", "case_id", MCAT, "394 patients with 176 events"),
        ("survpath/tcga_coadread.csv", "case_id", MCAT, "298 patients with 58 events"),
        ("porpoise/tcga_paad_all_clean.csv.zip", "case_id", MCAT, "166 patients with 90 events"),
    ],
)
def test_real_tables_give_their_published_counts(data, tmp_path, name, ids, options, expected):
    path = data / "clinical" / name
    if path.suffix == ".zip":
        with pytest.raises(CoverslipError, match="Unpack"):
            read_table(path)
        with zipfile.ZipFile(path) as archive:
            (path := tmp_path / "table.csv").write_bytes(archive.read(archive.namelist()[0]))
    cells = read_table(path, [ids]).cells
    cells = cells[cells["type"].isin(["HNSC", "PAAD"])] if "where" in options else cells
    patients = [patient for patient in cells[ids].unique() if patient.startswith("TCGA")]
    result = check(tmp_path, [f"{patient}-01Z-00-DX9.ABC" for patient in patients], path, **options)
    assert not result.problems and f"Survival: {expected}" in result.findings[0]


def test_real_tables_without_an_id_or_status_coding_say_so(data, tmp_path):
    lung = pd.read_csv(data / "clinical/r_survival/lung.csv").rename_axis("patient")
    options = {"time": "time", "event": "status", "id": "patient"}
    assert "--event-value" in check(tmp_path, map(str, range(228)), lung, **options).problems[0]
    found = coverslip.check(tmp_path / "bags", lung, **options, event_value=2).survival
    assert (len(found), found["event"].sum()) == (228, 165)
    colon = {"time": "time", "event": "status", "id": "id", "patient": "id"}
    table = data / "clinical/r_survival/colon.csv"
    assert "--where" in check(tmp_path, map(str, range(1, 930)), table, **colon).problems[0]
    deaths = coverslip.check(tmp_path / "bags", table, where="etype=2", **colon).survival
    assert (len(deaths), deaths["event"].sum()) == (929, 452)
