import csv
import json
import shutil

NAME = "=1+1 <script>x| $a_b$ 50%&"
QUICK = "--suite=fast", "--curve-images=0"


def results_in(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.rglob("results.json"))]


def rows(folder):
    with (folder / "report.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def edited_copy(run, out, edit):
    (folder,) = (run / "evaluations").iterdir()
    results = json.loads((shutil.copytree(folder, out) / "results.json").read_text())
    edit(results)
    (out / "results.json").write_text(json.dumps(results))
    return out
