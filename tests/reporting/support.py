import csv
import json
import shutil

from pipeline.artifacts.evaluations import EvaluationFolder, write_columns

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


def with_a_weaker_autoattack(run, out):
    """As if AutoAttack had run beside the evaluation's own attack, and had broken no image."""

    def edit(results):
        clean = results["clean"]
        alone = {"robust": dict.fromkeys(results["radii"], clean), "union": clean, "average": clean}
        results.update(suite="both", autoattack=alone)
        results["data"]["test_images"] = results["images"]
        for threat in results["threats"].values():
            threat["attack"] = "both"

    folder = EvaluationFolder(edited_copy(run, out, edit))
    verdicts = folder.verdicts()
    alone = {f"autoattack:{name}": verdicts["clean"] for name in folder.results().radii}
    write_columns(folder.verdicts_file, verdicts | alone)
    return out
