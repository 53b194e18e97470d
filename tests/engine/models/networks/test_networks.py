"""What every network must do: learn, export, and refuse a wrong description."""

import numpy as np
import onnxruntime
import pytest

from delineo_engine.core.errors import DelineoError
from tiny_models import NETWORKS, NUCLEI_TASK, make_tiny_card

torch = pytest.importorskip("torch")
from delineo_engine.models.networks.build import build_network
from delineo_engine.models.networks.cost import measure_network_cost
from delineo_engine.models.networks.onnx_export import to_onnx


def make_discs(rng, count):
    y, x = np.ogrid[:32, :32]
    centres = rng.uniform(8, 24, (count, 2))
    masks = np.float32([[(y - cy) ** 2 + (x - cx) ** 2 < 81] for cy, cx in centres])
    images = 2 * masks - 1 + 0.5 * rng.standard_normal((count, 3, 32, 32), np.float32)
    return torch.from_numpy(images), torch.from_numpy(masks)


@pytest.fixture(scope="module", params=NETWORKS)
def trained(request):
    card, rng = make_tiny_card(request.param), np.random.default_rng(0)
    torch.manual_seed(0)
    network = build_network(card, pretrained=False)
    optimiser = torch.optim.Adam(network.parameters(), 0.008)
    for _ in range(50):
        images, masks = make_discs(rng, 6)
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(images), masks).backward()
        optimiser.step()
    return network.eval(), card


def test_trained_network_segments_held_out_discs(trained):
    images, masks = make_discs(np.random.default_rng(1), 16)
    actual = trained[0](images) > 0
    assert 2 * (actual * masks).sum() / (actual.sum() + masks.sum()) > 0.85


def test_onnx_export_gives_the_same_logits_for_another_batch_size(trained):
    network, card = trained
    images, _ = make_discs(np.random.default_rng(2), 3)
    if card.window_px is None:
        images = images.repeat(1, 1, 3, 2)[..., :48]
    (logits,) = onnxruntime.InferenceSession(to_onnx(network, card)).run(
        None, {"images": images.numpy()}
    )
    np.testing.assert_allclose(logits, network(images).detach(), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_is_reached_by_a_gradient(name):
    network = build_network(make_tiny_card(name, NUCLEI_TASK), pretrained=False)
    outputs = network.compute_outputs(torch.randn(2, 3, 32, 32))
    extras = [] if outputs.body_and_edge is None else [outputs.body_and_edge]
    sum(maps.square().mean() for maps in (outputs.logits, *outputs.auxiliary, *extras)).backward()
    assert outputs.logits.shape == (2, 2, 32, 32)
    assert [key for key, p in network.named_parameters() if p.grad is None] == []


def test_cost_matches_the_analytic_count():
    cost = measure_network_cost(torch.nn.Conv2d(3, 5, 3, padding=1), make_tiny_card())
    assert cost == {"parameters": 5 * 27 + 5, "flops": 2 * 5 * 27 * 32 * 32, "input_px": 32}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("unet", {"architecture": "vnet"}, "is wrong"),
        ("unet", {"width": 3}, "width"),
        ("wmt", {"heads": 3}, "twice the heads"),
        ("student", {"encoder": "no_such_net"}, "no encoder"),
        ("student", {"encoder": "hf-hub:someone/net"}, "encoder"),
        ("tfss", {"encoder": "test_resnet"}, "encoder suits|plain ViT"),
    ],
)
def test_invalid_network_spec_is_rejected(name, change, message):
    card = make_tiny_card(name).model_copy(update={"network": NETWORKS[name] | change})
    with pytest.raises(DelineoError, match=message):
        build_network(card, pretrained=False)
