import pytest
import torch
from scipy.ndimage import uniform_filter
from torch import nn

from pipeline.models.layers import blur, blur_colour
from pipeline.models.mirror import mirror_network
from pipeline.recipes.loading import load_recipe


def with_random_state(network):
    """Fresh BatchNorm layers treat all channels alike, which would hide a mix-up of twins."""
    for name, value in network.state_dict().items():
        if value.dim() == 1:
            value.copy_(torch.rand_like(value) + ("var" in name) - 0.5 * ("mean" in name))
    return network.double()


@pytest.mark.parametrize("seed", range(12))
def test_an_image_and_its_mirror_image_get_the_same_logits_at_any_size(seed):
    torch.manual_seed(seed)
    height, width = torch.randint(12, 70, [2]).tolist()
    channels = 1 + seed % 3
    network = mirror_network(7, seed % 5, 8, channels, coarse_colour=seed >= 6)
    network = with_random_state(network).train(seed % 2 == 0)
    images = torch.rand(3, channels, height, width, dtype=torch.float64)
    logits = network(images)
    torch.testing.assert_close(network(images.flip(3)), logits)
    assert not network(images.flip(2)).allclose(logits)


def test_a_layer_equals_plain_ones_with_every_weight_written_out():
    torch.manual_seed(0)
    ours = with_random_state(mirror_network(10, 1, 8))[4].change.eval()
    convolution, norm = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
    plain = nn.Sequential(convolution, norm, nn.SiLU()).double().eval()
    with torch.no_grad():
        for output in range(4):
            for source in range(8):
                kernel = ours[0].weight[output, source]
                convolution.weight[output, source] = kernel
                convolution.weight[output + 4, (source + 4) % 8] = kernel.fliplr()
        for name in ("weight", "bias", "running_mean", "running_var"):
            getattr(norm, name).copy_(getattr(ours[1], name).repeat(2))
    features = torch.randn(2, 8, 5, 7, dtype=torch.float64)
    torch.testing.assert_close(ours(features), plain(features))


def test_the_two_blurs_average_colour_over_four_pixels_and_brightness_over_two():
    images = torch.rand(2, 3, 9, 12, generator=torch.Generator().manual_seed(0))
    brightness = images.mean(1, keepdim=True)
    expected = sum(
        torch.from_numpy(uniform_filter(part, size, mode="nearest", axes=(2, 3)))
        for part, size in ((brightness, 2), (images - brightness, 4))
    )
    torch.testing.assert_close(blur(blur_colour(images)), expected[:, :, 1:, 1:])


@pytest.mark.parametrize("coarse_colour", [False, True])
def test_only_coarse_colour_hides_stripes_of_colour(coarse_colour):
    torch.manual_seed(0)
    network = with_random_state(mirror_network(10, 1, 8, coarse_colour=coarse_colour)).eval()
    grey = torch.full((1, 3, 32, 32), 0.5, dtype=torch.float64)
    # This pattern sums to zero over any four rows, also where the border repeats.
    stripes = torch.tensor([1, -1, -1, 1]).repeat(8)[:, None]
    red_for_green = torch.tensor([0.5, -0.5, 0])[:, None, None]
    assert network(grey + red_for_green * stripes).allclose(network(grey)) == coarse_colour


def test_an_export_takes_any_number_of_images():
    network = mirror_network(10, 1, 8, coarse_colour=True).eval()
    images = torch.rand(5, 3, 32, 32)
    free_batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(network, (images[:2],), dynamic_shapes=free_batch).module()
    for count in (1, 5):
        torch.testing.assert_close(program(images[:count]), network(images[:count]))


def test_a_width_that_cannot_be_paired_is_refused():
    with pytest.raises(ValueError, match="a multiple of 4"):
        load_recipe("cifar10-small", ["model.name=mirror-2-50"])
