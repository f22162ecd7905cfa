import csv

from tests.support import run


def test_the_demo_shows_ncat_far_above_plain_training(tmp_path):
    printed = run("demo", "--out", tmp_path)
    with (tmp_path / "report/report.csv").open(encoding="utf-8") as file:
        rows = {row["model"]: row for row in csv.DictReader(file)}
    assert "on 2 cpu rank(s)" in printed
    assert float(rows["plain"]["clean"]) > 0.9 and float(rows["ncat"]["clean"]) > 0.9
    assert float(rows["ncat"]["union"]) > float(rows["plain"]["union"]) + 0.3
    assert (tmp_path / "report/report.html").exists()
