import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from rich.console import Console

from pipeline.artifacts.evaluations import INFLATED
from pipeline.errors import Stopped
from pipeline.recipes.loading import load_recipe
from pipeline.reporting.terminal import print_grid
from tests.reporting.support import (
    NAME,
    QUICK,
    edited_copy,
    results_in,
    rows,
    with_a_weaker_autoattack,
)
from tests.support import StopOnce, train_here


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


def test_evaluations_of_different_norms_share_a_page(cli, evaluated, tmp_path):
    cli("evaluate", evaluated, "--suite=fast", "--images=5", "--threat=l2=1")
    cli("report", evaluated, "--out", tmp_path / "report")
    assert [row["l1"] == "" for row in rows(tmp_path / "report")] == [False, True]


@pytest.mark.usefixtures("tables_only")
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


@pytest.mark.usefixtures("tables_only")
def test_a_warning_reaches_every_format(cli, evaluated, tmp_path):
    suspect = edited_copy(
        evaluated, tmp_path / "suspect", lambda results: results["warnings"].append("TOO HIGH")
    )
    assert "TOO HIGH" in cli("report", suspect, "--out", tmp_path)
    assert all(
        "TOO HIGH" in (tmp_path / f"report.{end}").read_text() for end in ("html", "md", "tex")
    )
    assert rows(tmp_path)[0]["warning"] == "1"


@pytest.mark.usefixtures("tables_only")
def test_what_is_unfinished_or_inconsistent_is_not_reported(cli, evaluated, trained, tmp_path):
    edited = edited_copy(
        evaluated, tmp_path / "edited", lambda results: results["robust"].update(l1=0.123)
    )
    assert "does not agree" in cli("report", edited, "--out", tmp_path / "out", status=2)
    (edited / "results.json").unlink()
    assert "is not finished" in cli("report", edited, "--out", tmp_path / "out", status=2)
    assert "training curves only" in cli("report", trained, "--out", tmp_path / "out")


def every_form(cli, out, *arguments):
    """The report's text on the terminal and in each file but the CSV."""
    printed = cli("report", *arguments, "--out", out)
    files = [(out / name).read_text() for name in ("report.md", "report.tex")]
    return [printed, Page(out / "report.html").text, *files]


@pytest.mark.usefixtures("tables_only")
def test_a_report_takes_each_runs_latest_weights_and_marks_an_unfinished_run(cli, source, tmp_path):
    runs, out = [tmp_path / "runs" / f"seed{seed}" for seed in (0, 1)], tmp_path / "report"
    settings = ["data.validation_images=8", "train.steps=12"]
    for seed, run in enumerate(runs):
        with pytest.raises(Stopped):
            train_here(
                source,
                run,
                *settings,
                f"seed={seed}",
                stop=StopOnce(lambda run=run: (run / "checkpoints/best.safetensors").exists()),
            )
        cli("evaluate", run, *QUICK, "--images=6", "--threat=linf=1/255")
    for text in every_form(cli, out, *runs):
        assert "seed0 (unfinished at step 8 of 12" in text and "seeds) (unfinished" in text
    assert {row["unfinished"] for row in rows(out)} == {"1"}

    early = list(tmp_path.rglob("results.json"))
    for seed, run in enumerate(runs):
        train_here(source, run, *settings, f"seed={seed}")
        cli("evaluate", run, *QUICK, "--images=6", "--threat=linf=1/255", "--weights=last")
    final = [each["clean"] for each in results_in(tmp_path) if each["model"]["weights"] == "last"]
    cli("report", tmp_path / "runs", "--out", out)
    *each, mean, _ = rows(out)
    assert [(row["step"], row["unfinished"]) for row in each] == [("12", "0")] * 2
    assert float(mean["clean"]) == pytest.approx(sum(final) / 2)

    for asked in (["--all-stages"], [path.parent for path in early]):
        cli("report", tmp_path / "runs", *asked, "--out", out)
        means = [row["unfinished"] for row in rows(out) if row["table"] == "seeds"]
        assert sorted(means) == ["0", "1"]


@pytest.mark.usefixtures("tables_only")
def test_a_result_that_did_not_say_so_is_found_to_be_of_earlier_weights(cli, evaluated, tmp_path):
    early = edited_copy(
        evaluated, tmp_path / "early", lambda results: results["model"].update(step=1)
    )
    assert "unfinished at step 1 of" in cli("report", early, "--out", tmp_path / "out")


@pytest.mark.usefixtures("tables_only")
def test_evaluations_are_found_at_any_depth_and_through_links(cli, evaluated, tmp_path):
    shutil.copytree(evaluated, tmp_path / "runs/a/b/c/sweep/first")
    (tmp_path / "runs/second").symlink_to(evaluated)
    (tmp_path / "runs/a/circle").symlink_to(tmp_path / "runs")
    cli("report", tmp_path / "runs", "--out", tmp_path / "out")
    assert [row["table"] for row in rows(tmp_path / "out")] == [
        "accuracy",
        "accuracy",
        "difference",
    ]


def named_copy(run, folder, name, **changes):
    def edit(results):
        results.update(changes)
        results["model"].update(name=name, source=name, recipe=None)

    return edited_copy(run, folder / name, edit)


def test_an_untrusted_figure_is_marked_everywhere_and_is_never_the_best(cli, evaluated, tmp_path):
    honest = named_copy(evaluated, tmp_path, "honest")
    masked = named_copy(evaluated, tmp_path, "masked", warnings=[INFLATED])
    out = tmp_path / "out"
    for text in every_form(cli, out, honest, masked):
        assert "masked (UNTRUSTED" in text and "honest (UNTRUSTED" in text  # the difference's row
    assert [row["untrusted"] for row in rows(out)] == ["0", "1", "1"]
    assert "masked (UNTRUSTED" in (out / "report-figures/radius-linf.svg").read_text()
    lines = [line for line in (out / "report.md").read_text().splitlines() if line.startswith("|")]
    assert [line.split()[1] for line in lines if "**" in line] == ["honest"]


@pytest.mark.usefixtures("tables_only")
def test_rows_are_renamed_and_ordered_and_the_best_is_bold(cli, evaluated, tmp_path):
    named_copy(evaluated, tmp_path / "all", "lr=1")
    harder = tmp_path / "all/harder"
    cli("evaluate", evaluated, *QUICK, "--images=23", "--out", harder)
    out = tmp_path / "out"
    options = "--rename", "lr=1=Ours, λ=4", "--rename", f"{NAME}=Theirs", "--order", "Ours, λ=4"
    for text in every_form(cli, out, tmp_path / "all", *options, "--no-intervals"):
        assert text.index("Ours") < text.index("Theirs") and not re.search(r"\[\d+\.\d,", text)
    best = max(100 * float(row["clean"]) for row in rows(out)[:2])
    assert f"**{best:.1f}**" in (out / "report.md").read_text()
    assert rf"\textbf{{{best:.1f}}}" in (out / "report.tex").read_text()
    for wrong in (["--rename", "lr=2=Ours"], ["--order", "lr=2"]):
        assert "lr=1" in cli("report", tmp_path / "all", *wrong, "--out", out, status=2)


def test_each_plot_is_a_pdf_and_an_svg_and_none_outlives_its_report(
    cli, evaluated, trained, tmp_path
):
    figures = tmp_path / "out/report-figures"
    cli("report", evaluated, "--out", figures.parent)
    plots = [each for each in Page(figures.parent / "report.html").addresses if "svg" in each[:20]]
    assert len(plots) == len(list(figures.glob("*.svg"))) == len(list(figures.glob("*.pdf"))) > 8
    (figures / "mine.pdf").touch()
    cli("report", trained, "--out", figures.parent)
    assert (figures / "mine.pdf").exists() and not list(figures.glob("radius*"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_tables_and_figures_compile_whatever_the_names(cli, evaluated, tmp_path):
    other = named_copy(
        evaluated,
        tmp_path,
        "[x] λ 日本",
        warnings=["".join(map(chr, range(1, 1200))), "Long. " * 900],
    )
    cli("report", evaluated, other, "--out", tmp_path, "--caption", "100% \\ours", "--label=tab:a")
    figures = [
        rf"\includegraphics{{report-figures/{path.name}}}" for path in tmp_path.glob("*/*.pdf")
    ]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{report}"
    (tmp_path / "paper.tex").write_text("\n\n".join([start, *figures, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert r"\newlabel{tab:a}" in (tmp_path / "paper.aux").read_text(errors="replace")


def test_a_narrow_terminal_gets_every_figure_whole(capsys, monkeypatch):
    console = Console(force_terminal=True, width=40, color_system=None)
    monkeypatch.setattr("pipeline.reporting.terminal.get_console", lambda: console)
    figures = [f"[{number}0.0,{number}9.9]" for number in range(1, 8)]
    print_grid("Title", ["Model", *"abcdefg"], [["a model with a long name", *figures]], 1)
    printed = capsys.readouterr().out
    assert all(figure in printed for figure in figures) and max(map(len, printed.split("\n"))) <= 40


@pytest.mark.usefixtures("tables_only")
def test_autoattacks_own_figures_follow_the_main_row_and_are_never_the_best(
    cli, evaluated, tmp_path
):
    (results,), out = results_in(evaluated), tmp_path / "out"
    cli("report", with_a_weaker_autoattack(evaluated, tmp_path / "both"), "--out", out)
    assert [(row["table"], row["suite"], float(row["union"])) for row in rows(out)] == [
        ("accuracy", "both", results["union"]),
        ("accuracy-autoattack", "standard", results["clean"]),
    ]
    assert "textbf" not in (out / "report.tex").read_text()


def test_several_radii_each_get_a_column_and_share_a_plot(cli, trained, tmp_path):
    threats = "--threat=linf=2/255,8/255", "--threat=l0=2"
    cli("evaluate", trained, *QUICK, "--images=4", *threats, "--out", tmp_path / "radii")
    printed = cli("report", tmp_path / "radii", "--out", tmp_path / "out")
    assert printed.count("2/255") == printed.count("8/255") == 2 and "ℓ0" in printed
    assert [path.name for path in tmp_path.rglob("radius-*.pdf")] == ["radius-linf.pdf"]
