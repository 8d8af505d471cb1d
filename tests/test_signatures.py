import gzip

import numpy as np
import pandas as pd
import pytest
from builders import GREY, ONE_FIT, Colours, cli, write_bags
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.weightstats import ttest_ind

import coverslip
from coverslip.cohort.table import table_from_frame
from coverslip.expression import analysis
from coverslip.expression.gene_sets import read_gene_sets
from coverslip.expression.matrix import read_matrix
from coverslip.ledger import Ledger
from coverslip.settings.analyses import SignatureSettings

GENES = sorted({gene for own in read_gene_sets(["tls"]) for gene in own.genes})


def expression(names, hot, seed=0):
    """Synthetic log values, in which the sets' genes are raised in the `hot` samples."""
    rng, genes = np.random.default_rng(seed), [*GENES, *(f"OTHER{n}" for n in range(300))]
    values = rng.normal(rng.uniform(4, 9, (len(genes), 1)), 1, (len(genes), len(names)))
    values[: len(GENES)] += 1.5 * np.asarray(hot)
    return pd.DataFrame(values.clip(0.1).round(4), pd.Index(genes, name="gene"), names)


def analyse(path, **options):
    """Without the report."""
    settings = SignatureSettings.parse({"matrix": path, "out": ".", **options})
    return analysis.analyse(settings, None, Ledger())


@pytest.mark.parametrize("method", ["gsva", "ssgsea"])
@pytest.mark.parametrize("name", ["gbm_rsem", "paad_zscores", "hnsc_zscores"])
def test_scores_are_rs(data, name, method):
    folder = data / "expression"
    found = analyse(folder / f"{name}.tsv.gz", sets=folder / "signatures.gmt", method=method)
    theirs = pd.read_csv(folder / f"{name.split('_')[0]}_scores_R.tsv", sep="\t", index_col=[0, 1])
    gap = (found.scores - theirs.loc[method].T).abs().to_numpy()
    print(name, method, gap.max())
    assert gap.shape == theirs.loc[method].T.shape and gap.max() < 0.02
    assert found.coverage.set_index("gene_set")["grouped"]["TLS_9_GENE"] == (name == "gbm_rsem")
    assert found.table.groupby("patient")["group"].nunique().eq(1).all()
    if name == "gbm_rsem":
        used = found.samples[found.samples["used"]]
        assert len(used) == 161 and "TCGA-06-0125-01A-01R-1849-01" in used.index


def test_real_counts_with_ensembl_ids_and_normal_samples(data, tmp_path):
    counts, ids = data / "expression/paad_counts_ensembl.csv.gz", tmp_path / "ids.csv"
    with pytest.raises(coverslip.CoverslipError, match="give --genes"):
        analyse(counts)
    known = {"CXCL13": 156234, "CCL19": 172724, "CCL21": 137077, "CCR7": 126353, "SELL": 188404}
    ids.write_text("".join(f"ENSG{number:011d}.7,{name}\n" for name, number in known.items()))
    found = analyse(counts, genes=ids)
    assert len(found.samples) == 21 and list(found.coverage.query("grouped")["found"]) == [5]
    raw = pd.read_csv(counts, index_col=0)[found.scores.index]
    plain = np.log2(1 + 1e6 * raw / raw.sum()).loc[[f"ENSG{n:011d}" for n in known.values()]].mean()
    assert plain.corr(found.scores["TLS_7_GENE"], "spearman") > 0.9


NAMES = [f"TCGA-AA-{number:04d}-01A" for number in range(16)]


def _described(matrix):
    return matrix.reset_index().assign(Entrez_Gene_Id=range(len(matrix)), Description="a, gene")


WAYS = {
    "transposed": lambda m: m.T.rename_axis("sample").assign(tissue="pancreas").to_csv(),
    "shuffled": lambda m: m.iloc[::-1, ::-1].to_csv(sep="\t"),
    "r": lambda m: m.to_csv(sep="\t", index_label=False, quoting=2),
    "european": lambda m: "My matrix\n\n" + m.to_csv(sep=";", decimal=","),
    "linear": lambda m: (2**m - 1).to_csv(),
    "gct": lambda m: "#1.2\n9\t9\n" + _described(m).to_csv(sep="\t", index=False),
    "old names": lambda m: m.rename({"JCHAIN": "IGJ"}).rename(index=str.lower).to_csv(),
    "repeats": lambda m: pd.concat([m[:5] * 0.1, m, m[:2].set_axis(["?", "?"])]).to_csv(),
    "normals": lambda m: m.assign(**{"TCGA-AA-0001-11A": m.iloc[:, 0] + 1}).to_csv(),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_matrix_gives_the_same_however_it_is_saved(tmp_path, way):
    matrix = expression(NAMES, [0, 1] * 8)
    matrix.to_csv(tmp_path / "clean.csv")
    (tmp_path / "other.txt.gz").write_bytes(gzip.compress(WAYS[way](matrix).encode()))
    clean, other = (analyse(tmp_path / name).table for name in ("clean.csv", "other.txt.gz"))
    pd.testing.assert_frame_equal(clean, other, atol=2e-3)
    assert list(clean["group"]) == ["low", "high"] * 8


def test_a_raw_score_owes_nothing_to_other_samples(tmp_path):
    matrix = expression(NAMES, [0, 1] * 8)
    matrix.to_csv(tmp_path / "all.csv")
    matrix.iloc[:, :8].to_csv(tmp_path / "some.csv")
    for method, same in (("ssgsea-raw", True), ("gsva", False)):
        one, other = (analyse(tmp_path / f"{n}.csv", method=method).scores for n in ("all", "some"))
        assert np.allclose(one[:8], other) == same


def test_samples_that_the_table_does_not_name_change_no_group(tmp_path):
    names, hot = [f"r{n}" for n in range(20)], np.r_[np.arange(14) % 2, [-3] * 6]
    expression(names, hot).to_csv(tmp_path / "rna.csv")
    tumours = table_from_frame(pd.DataFrame({"rna": names[:14], "patient": names[:14]}), "t")
    settings = SignatureSettings.parse({"matrix": tmp_path / "rna.csv", "out": "."})
    groups = analysis.analyse(settings, tumours, ledger := Ledger()).samples["group"]
    assert list(groups[names[:14]] == "high") == list(hot[:14])
    assert set(ledger.excluded()["sample"]) == set(names[14:])


def test_cohorts_labels_and_a_table_that_run_takes(tmp_path):
    rng, hot = np.random.default_rng(0), np.arange(48) % 2
    table = pd.DataFrame(
        {"rna": [f"r{n}" for n in range(48)], "patient": [f"p{n}" for n in range(48)]}
    )
    table["tls"] = np.where(hot ^ (rng.random(48) < 0.2), "Present", "absent")
    table["disease"] = np.repeat(["pancreas", "larynx"], 24)
    matrix = expression(table["rna"], hot + 3 * (table["disease"] == "larynx"))
    matrix.drop(["CD79B", "CD1D", "CCR6", "LAT", "SKAP1", "TNFRSF17"]).to_csv(tmp_path / "rna.csv")
    table.to_csv(tmp_path / "t.csv", index=False)
    flags = "--by", "disease", "--label", "TLS", "--out", tmp_path / "s"
    done = cli("signatures", tmp_path / "rna.csv", tmp_path / "t.csv", *flags)
    assert done.exit_code == 0 and "TLS_9_GENE (4 of 9), TLS_PLASMA_CELL (0 of 1)" in done.stderr
    scores = table.merge(pd.read_csv(tmp_path / "s/scores.csv"))
    assert np.array_equal(scores["group"] == "high", hot) and scores["TLS_PLASMA_CELL"].isna().all()
    everyone = pd.read_csv(tmp_path / "s/concordance.csv").set_index("cohort").loc["all"]
    present = scores["tls"] == "Present"
    assert everyone["kappa"] == pytest.approx(cohen_kappa_score(present, hot))
    assert everyone["present_low"] == (present & (hot == 0)).sum()
    tests = pd.read_csv(tmp_path / "s/tests.csv").set_index(["cohort", "gene_set"])
    own = scores["TLS_TFH"][:24]
    t, p, _ = ttest_ind(own[present], own[~present], usevar="unequal")
    assert list(tests.loc[("pancreas", "TLS_TFH"), ["t", "p"]]) == pytest.approx([t, p])
    assert "relative to the cohort" in (tmp_path / "s/report.html").read_text()

    bags = {name: rng.normal(h, 1, (3, 6)) for name, h in zip(table["patient"], hot, strict=True)}
    options = {"target": ["tls", "group"], "model": "logistic", "out": tmp_path / "o"}
    tables = [tmp_path / "t.csv", tmp_path / "s/scores.csv"]
    result = coverslip.run(write_bags(tmp_path / "bags", bags), tables, **options)
    aurocs = result.metrics.query("metric == 'auroc'").set_index("target")["value"]
    assert aurocs["group"] > 0.95 > aurocs["tls"]
    assert f"kappa {everyone['kappa']:.2f}" in result.report.read_text()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda m: m.set_axis([NAMES[0], *NAMES[:-1]], axis=1), {}, "more than once"),
        (lambda m: m.iloc[:, :4], {}, "too few to compare"),
        (lambda m: m.astype(object).mask(m > 11, "high"), {}, "needs plain numbers"),
        (lambda m: (2**m).round().assign(change=m.iloc[:, 0] - 6), {}, "unlike change"),
        (lambda m: m - 6, {"values": "counts"}, "negative numbers"),
        (lambda m: m, {"group_on": "tls_8_gene"}, "Did you mean"),
        (lambda m: m.iloc[len(GENES) - 2 :], {}, "no set has half"),
    ],
)
def test_unsound_matrices_are_refused(tmp_path, change, options, message):
    change(expression(NAMES, [0, 1] * 8)).to_csv(tmp_path / "m.csv")
    with pytest.raises(coverslip.CoverslipError, match=message):
        analyse(tmp_path / "m.csv", **options)


def test_the_preset_gives_the_studys_figures_and_tables(demo, tmp_path):
    table = pd.read_csv(demo / "phantom/cohort.csv")
    patients = table.drop_duplicates("patient")
    table.assign(cohort="phantom", age=40 + table.index // 2, sex="f").to_csv(
        tmp_path / "cohort.csv"
    )
    expression(patients["patient"], patients["tls"] == "present").to_csv(
        tmp_path / "rna.tsv", sep="\t"
    )
    for name in ("slides", "outlines"):
        (tmp_path / name).symlink_to(demo / "phantom" / name)
    encoder = coverslip.register_encoder("colours", Colours(), input_px=64, **GREY)
    quick = ONE_FIT | {
        "size": 16,
        "bag_size": 256,
        "batch_size": 4,
        "rate": [0.02, 0.002],
        "epochs": 8,
    }
    result = coverslip.run(coverslip.init("tls", tmp_path), encoder=encoder, **quick)
    assert result.metrics.query("metric == 'auroc' and split == 'test'")["value"].min() > 0.7
    assert result.predictions.query("split == 'cv'").groupby(["repeat", "fold"]).ngroups == 9
    figures = [
        f"signatures/figures/{n}" for n in ("phantom-umap", "phantom-scores", "all-concordance")
    ]
    for name in (*figures, "figures/phantom-side-by-side"):
        assert (result.out / f"{name}.svg").exists()
    for name in (
        "characteristics",
        "annotations",
        "tuning",
        "signatures/coverage",
        "signatures/tests",
    ):
        assert len(pd.read_csv(result.out / f"{name}.csv")) > 1
    again = coverslip.check(result.out / "study.toml")
    assert set(again.classes["target"]) == {"tls", "group"} and not again.problems


def test_a_sample_before_the_genes_is_kept(tmp_path):
    table = expression(NAMES, [0, 1] * 8).reset_index()
    table[[*NAMES, "gene"]].to_csv(tmp_path / "m.csv", index=False)
    assert list(read_matrix(tmp_path / "m.csv", GENES, {}, "auto", Ledger())) == sorted(NAMES)
