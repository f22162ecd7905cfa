import json

import numpy as np
import torch

import pipeline
from tests.support import read_records

OPTIONS = ["--images=30", "--queries=100", "--threat=linf=0.05,l2=1.5"]


def verdicts(path):
    return {check["name"]: check["verdict"] for check in json.loads(path.read_text())["checks"]}


def test_an_ncat_model_passes_every_check(cli, trained, tmp_path):
    cli("export", trained, "--weights=raw", "--out", tmp_path / "other.safetensors")
    printed = cli(
        "masking",
        trained,
        *OPTIONS,
        "--transfer-from",
        tmp_path / "other.safetensors",
        "--out",
        tmp_path / "m.json",
    )
    assert "no sign of gradient masking" in printed
    assert list(verdicts(tmp_path / "m.json").values()) == ["pass"] * 7


def test_too_few_survivors_are_inconclusive_and_a_model_is_not_its_own_surrogate(cli, trained):
    assert "Inconclusive" in cli(
        "masking", trained, "--images=4", "--queries=10", "--threat=linf=0.05"
    )
    assert "is the same model" in cli("masking", trained, f"--transfer-from={trained}", status=2)


def test_a_model_that_quantises_its_input_is_flagged(cli, trained, source, tmp_path):
    (tmp_path / "hidden.py").write_text(
        "import pipeline\nfrom tests.support import Wrapped, quantise\n"
        f"def build(): return Wrapped(pipeline.load_model({str(trained)!r}), before=quantise)"
    )
    model = [
        f"--model={tmp_path}/hidden.py:build",
        f"--data={source}",
        f"--transfer-from={trained}",
    ]
    assert "MASKING IS LIKELY" in cli("masking", *model, *OPTIONS, "--out", tmp_path / "m.json")
    found = verdicts(tmp_path / "m.json")
    assert found["Transfer is no stronger"] == found["Gradients are informative"] == "FAIL"


def test_shifted_accuracy_is_the_models_at_each_severity(cli, trained, source, tmp_path):
    records = read_records(source, "test_batch")[:40]
    images, labels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]
    levels = [np.roll(images, 2 * level, axis=2) for level in range(5)]
    np.save(tmp_path / "labels.npy", np.tile(labels, 5))
    np.save(tmp_path / "slide.npy", np.concatenate(levels))
    cli("shifted", trained, "--data", tmp_path, "--images=30", "--out", tmp_path / "s.json")
    model = pipeline.load_model(trained)
    predictions = [
        model(torch.tensor(level[:30]).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
        for level in levels
    ]
    expected = [(each == labels[:30]).mean() for each in predictions]
    assert expected[0] > expected[-1]
    assert json.loads((tmp_path / "s.json").read_text())["accuracy"] == {"slide": expected}

    np.save(tmp_path / "floats.npy", np.concatenate(levels) / 255)
    assert "should be uint8" in cli("shifted", trained, "--data", tmp_path, status=2)
