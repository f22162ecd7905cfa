"""A user's files are copied at submit, with the neighbours that they import."""

import shutil
import subprocess
import sys

from launchers.snapshot import USER_FOLDER, Snapshot
from pipeline.config.components import load_reference

FILES = {
    "mine.py": """
import importlib, json, pathlib
import beside
from . import relative
computed = importlib.import_module("com" + "puted")

def describe():
    from package.inner import later
    from bare import lone
    data = pathlib.Path(__file__).with_name("data.txt")
    return [each.NAME for each in (beside, relative, computed, later, lone)] + [str(data)]
""",
    "beside.py": "NAME = 'beside'",
    "relative.py": "NAME = 'relative'",
    "computed.py": "NAME = 'computed'",
    "package/__init__.py": "",
    "package/shared.py": "NAME = __file__",
    "package/inner/__init__.py": "",
    "package/inner/later.py": "from ..shared import NAME",
    "bare/lone.py": "NAME = 'lone'",
}
JOB = """
import sys
from pathlib import Path
from launchers.user_code import import_from_copies
from pipeline.config.components import load_reference

import_from_copies(Path(sys.argv[1]))
print(*load_reference(sys.argv[2])())
"""


def test_a_job_runs_the_files_as_they_were_at_submit_under_their_own_names(tmp_path):
    project, code = tmp_path / "my project", tmp_path / "code"
    for name, text in (FILES | {"unrelated.py": ""}).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    reference = f"{project}/mine.py:describe"
    load_reference(reference)
    snapshot = Snapshot.take()
    snapshot.write(code)
    copies = code / USER_FOLDER / project.relative_to("/")
    assert {str(path.relative_to(copies)) for path in copies.rglob("*.py")} == set(FILES)

    def job():
        command = [sys.executable, "-c", JOB, code / USER_FOLDER, reference]
        return subprocess.run(command, cwd=code, stdout=subprocess.PIPE, text=True).stdout

    expected = f"beside relative computed {project}/package/shared.py lone {project}/data.txt\n"
    for name in FILES:
        (project / name).write_text("raise SystemExit('edited')")
    assert Snapshot.take().name != snapshot.name
    assert job() == expected
    shutil.rmtree(project)
    assert job() == expected
