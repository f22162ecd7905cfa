import csv
import json
import shutil
from html.parser import HTMLParser

import pytest

from pipeline.recipes.loading import load_recipe

NAME = "=1+1 <script>x| $a_b$ 50%&"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def evaluated(cli, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / NAME)
    cli("evaluate", run, "--suite=fast", "--images=40", "--curve-images=8")
    return run


def rows(folder):
    with (folder / "report.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def edited_copy(run, out, edit):
    (folder,) = (run / "evaluations").iterdir()
    results = json.loads((shutil.copytree(folder, out) / "results.json").read_text())
    edit(results)
    (out / "results.json").write_text(json.dumps(results))
    return out


def test_every_format_has_the_figures_and_keeps_names_as_text(cli, evaluated, tmp_path):
    cli("evaluate", evaluated, "--suite=fast", "--images=30", "--weights=raw", "--curve-images=0")
    out = tmp_path / "report"
    printed = cli("report", evaluated, "--out", out)
    raw, best = (
        json.loads(path.read_text())
        for path in sorted(evaluated.glob("evaluations/*/results.json"))
    )
    figure, page = f"{100 * best['union']:.1f}", Page(out / "report.html")
    for text in (
        printed,
        page.text,
        *((out / name).read_text() for name in ("report.md", "report.tex")),
    ):
        assert figure in text

    assert NAME in printed and NAME in page.text and "script" not in page.tags
    assert len(page.addresses) > 10
    assert all(address.startswith("data:") for address in page.addresses)
    assert r"\<script\>x\| \$a\_b\$" in (out / "report.md").read_text()
    assert r"\$a\_b\$ 50\%\&" in (out / "report.tex").read_text()
    first, second, difference = rows(out)
    assert first["model"] == f"'{NAME} (raw)"
    assert [float(row["union"]) for row in (first, second)] == pytest.approx(
        [raw["union"], best["union"]], abs=1e-6
    )
    assert (difference["table"], difference["images"]) == ("difference", "30")


@pytest.mark.filterwarnings("error:constrained_layout")
def test_evaluations_of_different_norms_share_a_page(cli, evaluated, tmp_path):
    cli("evaluate", evaluated, "--suite=fast", "--images=5", "--threat=l2=1")
    cli("report", evaluated, "--out", tmp_path / "report")
    assert [row["l1"] == "" for row in rows(tmp_path / "report")] == [False, True]


def test_the_papers_rows_appear_only_in_the_papers_setting(cli, evaluated, tmp_path):
    def as_in_the_paper(results):
        results["data"]["name"] = "cifar10"
        results["model"]["recipe"] = load_recipe("cifar10-ncat").model_dump(mode="json")

    def nearly(results):
        as_in_the_paper(results)
        results["radii"]["linf"] = 0.031

    cli(
        "report",
        edited_copy(evaluated, tmp_path / "same", as_in_the_paper),
        "--out",
        tmp_path / "a",
    )
    assert {row["model"]: row["union"] for row in rows(tmp_path / "a")}[
        "NCAT (paper, Table 1)"
    ] == "0.426"
    cli(
        "report",
        evaluated,
        edited_copy(evaluated, tmp_path / "near", nearly),
        "--out",
        tmp_path / "b",
    )
    assert [row["table"] for row in rows(tmp_path / "b")] == ["accuracy", "accuracy"]


def test_a_warning_reaches_every_format(cli, evaluated, tmp_path):
    suspect = edited_copy(
        evaluated, tmp_path / "suspect", lambda results: results["warnings"].append("TOO HIGH")
    )
    assert "TOO HIGH" in cli("report", suspect, "--out", tmp_path)
    assert all(
        "TOO HIGH" in (tmp_path / f"report.{end}").read_text() for end in ("html", "md", "tex")
    )
    assert rows(tmp_path)[0]["warning"] == "1"


def test_what_is_unfinished_or_inconsistent_is_not_reported(cli, evaluated, trained, tmp_path):
    edited = edited_copy(
        evaluated, tmp_path / "edited", lambda results: results["robust"].update(l1=0.123)
    )
    assert "does not agree" in cli("report", edited, "--out", tmp_path / "out", status=2)
    (edited / "results.json").unlink()
    assert "is not finished" in cli("report", edited, "--out", tmp_path / "out", status=2)
    assert "training curves only" in cli("report", trained, "--out", tmp_path / "out")
