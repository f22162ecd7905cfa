import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

import pipeline
from pipeline.evaluation.batches import in_chunks
from tests.support import Wrapped, linear_problem, quantise

OPTIONS = {"threats": {"linf": 0.02}, "suite": "fast", "chunk_size": 20}


def problem():
    model, images, _ = linear_problem(4, count=45)
    return model, quantise(images), model(quantise(images)).argmax(1)


def as_pictures(images, labels):
    pixels = (images * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return [(Image.fromarray(each), int(label)) for each, label in zip(pixels, labels, strict=True)]


@pytest.mark.parametrize(
    "wrap",
    [
        TensorDataset,
        as_pictures,
        lambda *pair: DataLoader(TensorDataset(*pair), batch_size=7),
        lambda *pair: ({"pixel_values": x, "labels": y[None]} for x, y in zip(*pair, strict=True)),
    ],
)
def test_a_dataset_or_a_loader_gives_the_results_of_its_arrays(wrap):
    model, images, labels = problem()
    expected = pipeline.evaluate(model, images, labels, **OPTIONS)
    found = pipeline.evaluate(model, wrap(images, labels), **OPTIONS)
    assert 0 < expected.union < 1
    assert found.model_dump() == expected.model_dump()
    assert found.per_image["linf"].tolist() == expected.per_image["linf"].tolist()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 12))
def test_chunks_keep_every_image_in_order_however_they_were_batched(sizes, size):
    numbers = torch.arange(sum(sizes))
    batches = zip(numbers.split(sizes), numbers.split(sizes), strict=True)
    found = [labels.tolist() for _, labels in in_chunks(batches, size)]
    assert found == [each.tolist() for each in numbers.split(size)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda x, y: [], "no images"),
        (lambda x, y: list(x), r"should give \(image, label\)"),
        (lambda x, y: TensorDataset(x, y + 1), "There is a label 4"),
        (lambda x, y: [(x[0], "cat")], "class number"),
        (lambda x, y: [(x[0], 0), (x[0, :, 1:], 1)], "Resize them"),
        (lambda x, y: DataLoader(TensorDataset(x - 0.5, y)), "normalise inside the model"),
    ],
)
def test_data_that_cannot_be_scored_is_refused(data, message):
    model, images, labels = problem()
    with pytest.raises(ValueError, match=message):
        pipeline.evaluate(model, data(images, labels), **OPTIONS)


def test_a_loader_that_drops_images_is_named_in_the_warnings():
    model, *pair = problem()
    with pytest.warns(UserWarning, match="drop_last"):
        loader = DataLoader(TensorDataset(*pair), batch_size=7, drop_last=True)
        assert pipeline.evaluate(model, loader, **OPTIONS).images == 42


def test_a_dataset_with_fewer_classes_than_the_model_has_outputs_is_a_warning():
    model, images, labels = problem()
    dataset = TensorDataset(images[labels < 3], labels[labels < 3])
    dataset.classes = ["a", "b", "c"]
    with pytest.warns(UserWarning, match="has 4 outputs, but the data has 3"):
        pipeline.evaluate(model, DataLoader(Subset(dataset, range(9))), **OPTIONS)


def test_it_works_inside_inference_mode():
    model, images, labels = problem()
    expected = pipeline.evaluate(model, images, labels, **OPTIONS).union
    with torch.inference_mode():
        assert pipeline.evaluate(model, images.clone(), labels.clone(), **OPTIONS).union == expected


def test_adversarial_images_come_on_request_and_bear_out_the_verdicts():
    model, images, labels = problem()
    assert pipeline.evaluate(model, images, labels, **OPTIONS).adversarials is None
    result = pipeline.evaluate(model, images, labels, **OPTIONS, return_adversarials=True)
    attacked, robust = result.adversarials["linf"], result.per_image["linf"]
    assert (attacked - images).abs().max() <= 0.02001
    assert np.array_equal(model(attacked).argmax(1) == labels, robust)
    assert torch.equal(attacked[robust], images[robust])


def test_the_result_is_a_table_in_a_notebook_with_its_warnings():
    model, images, labels = problem()
    hidden = type("<b>", (Wrapped,), {})(model, before=quantise)
    with pytest.warns(UserWarning):
        page = pipeline.evaluate(hidden, images, labels, {"linf": 8 / 255}, "fast")._repr_html_()
    assert "<th>ℓ∞ 8/255</th>" in page
    assert "<td>100.0%</td>" in page
    assert "&lt;b&gt; on 45 images" in page
    assert "FAR TOO HIGH" in page
