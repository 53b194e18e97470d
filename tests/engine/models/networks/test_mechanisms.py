"""What is particular to each paper's network, against its equations or torch's own operators."""

import numpy as np
import pytest
from scipy import ndimage, special

from tiny_models import NETWORKS, NUCLEI_TASK, make_tiny_card

torch = pytest.importorskip("torch")
from delineo_engine.models.networks import (
    channel_transformer,
    ostransnet,
    pspnet,
    refinenet,
    segnet,
    tfss,
    unet,
    wmt,
)
from delineo_engine.models.networks.build import build_network

functional = torch.nn.functional


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def build_tiny_network(name, **changes):
    card = make_tiny_card(name, NUCLEI_TASK).model_copy(
        update={"network": NETWORKS[name] | changes}
    )
    return build_network(card, pretrained=False).eval()


def measure_receptive_field(module, shape, at):
    """The input pixels that one output pixel depends on."""
    images = torch.randn(shape, requires_grad=True)
    module(images)[:, :, at[0], at[1]].square().sum().backward()
    return images.grad.abs().sum((0, 1)) > 0


def test_axial_attention_is_equation_7():
    attention = wmt.AxialAttention(width=8, heads=2, length=5, gated=True)
    attention.gates.data = torch.tensor([0.3, 0.5, 0.7, 1.1])
    q, k, v = torch.randn(1, 2, 5), torch.randn(1, 2, 5), torch.randn(1, 4, 5)
    actual = attention.compute_attention(q, k, v)[0].detach()
    q, k, v = (each[0].numpy().T for each in (q, k, v))
    rq, rk, rv = np.split(attention.relative.detach().numpy().T, [2, 4], axis=1)
    for j in range(5):
        scores = [
            q[j] @ k[w] + 0.3 * q[j] @ rq[w - j + 4] + 0.5 * k[w] @ rk[w - j + 4] for w in range(5)
        ]
        values = [0.7 * v[w] + 1.1 * rv[w - j + 4] for w in range(5)]
        np.testing.assert_allclose(actual[:, j], special.softmax(scores) @ values, atol=1e-5)


def test_axial_attention_stays_within_a_row():
    seen = measure_receptive_field(wmt.AxialAttention(8, 2, 6, True).eval(), (2, 8, 6, 6), (2, 3))
    assert seen[2].all()
    assert seen.sum() == 6


@pytest.mark.parametrize("gates", [True, False])
def test_gates_are_learned_unless_switched_off(gates):
    learned = [
        key
        for key, _ in build_tiny_network("wmt", gates=gates).named_parameters()
        if "gates" in key
    ]
    assert len(learned) == (4 if gates else 0)


@pytest.mark.parametrize(("branch", "side"), [("whole", 32), ("coarse", 16), ("fine", 8)])
def test_branch_receptive_field_is_exactly_its_block(branch, side):
    seen = measure_receptive_field(
        build_tiny_network("wmt", branches=[branch]), (8, 3, 32, 32), (1, 30)
    )
    assert seen[:side, -side:].all()
    assert seen.sum() == side**2


def test_the_branches_are_summed_before_one_convolution():
    network, images = build_tiny_network("wmt"), torch.randn(1, 3, 32, 32)
    both = network.branches["coarse"](images) + network.branches["fine"](images)
    torch.testing.assert_close(network(images), network.head(both))


def test_masks_are_cosines_that_follow_their_class_embeddings():
    decoder, patches = tfss.MaskTransformer(16, 3, 2), 50 * torch.randn(2, 9, 16)
    before = decoder.compute_cosines(patches)
    decoder.classes.data = decoder.classes.data.flip(1)
    assert before.abs().max() <= 1
    torch.testing.assert_close(decoder.compute_cosines(patches), before.flip(2), atol=1e-4, rtol=0)


def test_zero_semantic_gates_suppress_the_detail_branch():
    junction, semantic = tfss.GuidedAggregation(4).eval(), torch.randn(1, 4, 2, 2)
    details = torch.randn(2, 1, 4, 8, 8)
    assert not torch.allclose(*(junction(detail, semantic) for detail in details))
    junction.fine_gate[1].bias.data[:] = junction.coarse_gate[1].bias.data[:] = -100
    torch.testing.assert_close(*(junction(detail, semantic) for detail in details))


@pytest.mark.parametrize(("name", "guesses"), [("tfss", 1), ("pspnet", 1), ("ostransnet", 4)])
def test_auxiliary_heads_run_only_in_training(name, guesses):
    network, images = build_tiny_network(name), torch.randn(2, 3, 32, 32)
    assert network.compute_outputs(images).auxiliary == []
    outputs = network.train().compute_outputs(images)
    assert [guess.shape for guess in outputs.auxiliary] == [(2, 2, 32, 32)] * guesses
    assert (outputs.body_and_edge is not None) == (name == "tfss")


def test_channel_attention_is_equations_4_and_5():
    attention = channel_transformer.ChannelAttention([2, 3], heads=4)
    scales = [torch.randn(1, 7, 2), torch.randn(1, 7, 3)]
    joined = torch.cat(scales, 2)[0]
    for tokens, query, actual in zip(scales, attention.queries, attention(scales), strict=True):
        heads = []
        weights = (layer.weight.chunk(4) for layer in (query, attention.key, attention.value))
        for wq, wk, wv in zip(*weights, strict=True):
            scores = (tokens[0] @ wq.T).T @ (joined @ wk.T) / 5**0.5
            heads.append(
                functional.instance_norm(scores[None, None])[0, 0].softmax(1) @ (joined @ wv.T).T
            )
        torch.testing.assert_close(actual[0], (sum(heads) / 4).T, atol=1e-3, rtol=0)


def test_the_skip_gate_pools_the_decoder_too():
    gate = channel_transformer.ChannelCrossAttention(3)
    skip, decoder = torch.rand(2, 1, 3, 4, 4) + 1
    torch.testing.assert_close(gate(skip, decoder), gate(skip, decoder.flip(2)))
    assert not torch.allclose(gate(skip, decoder), gate(skip, decoder + 1))
    assert (gate(skip, decoder) / skip).std((2, 3)).max() < 1e-6


def test_the_edge_map_is_the_ring_just_outside_a_mask():
    mask = np.random.default_rng(0).random((20, 20)) > 0.9
    ring = ndimage.binary_dilation(mask, np.ones((3, 3))) & ~mask
    assert (ostransnet.compute_edge_map(torch.tensor(mask).float()[None])[0].numpy() == ring).all()


def test_boundary_block_uses_the_edge_of_its_stage_prediction():
    block, stage = ostransnet.BoundaryBlock(4, 0, 1).eval(), torch.randn(1, 4, 8, 8)
    before, _ = block(stage, None)
    block.guess.weight.data *= -20
    assert not torch.allclose(block(stage, None)[0], before)
    assert len(build_tiny_network("ostransnet", boundary_block=False).boundary) == 0


def test_the_first_phase_trains_the_unet_alone():
    network = build_tiny_network("ostransnet").train()
    network.unet_only = True
    network(torch.randn(2, 3, 32, 32)).sum().backward()
    idle = {key.split(".")[0] for key, p in network.named_parameters() if p.grad is None}
    assert idle == {"transformer", "boundary"}


@pytest.mark.parametrize("side", [4, 25])
@pytest.mark.parametrize("bins", [1, 2, 3, 6])
def test_pyramid_bins_are_adaptive_means(side, bins):
    features = torch.randn(2, 4, side, side)
    means = pspnet.PyramidPooling(4, side, (bins,)).levels[0][0](features)
    torch.testing.assert_close(means, functional.adaptive_avg_pool2d(features, bins))


def test_pspnet_is_dilated_to_keep_an_eighth_of_the_resolution():
    assert build_tiny_network("pspnet").compute_outputs(torch.randn(1, 3, 32, 32)).features.shape[
        2:
    ] == (
        4,
        4,
    )


def test_segnet_unpools_as_torch_does():
    features, decoded = torch.randn(2, 3, 8, 6), torch.randn(2, 3, 4, 3)
    maxima, indices = functional.max_pool2d(features, 2, return_indices=True)
    ours, places = segnet.max_pool(features)
    torch.testing.assert_close(ours, maxima)
    torch.testing.assert_close(
        segnet.max_unpool(decoded, places), functional.max_unpool2d(decoded, indices, 2)
    )


def test_unet_skips_carry_detail_without_the_bottleneck():
    network = build_tiny_network("unet")
    network.up.ups[0].weight.data[:] = 0
    assert measure_receptive_field(network, (8, 3, 32, 32), (16, 16)).sum() == 9 * 9


def test_multires_receptive_field_is_7_px_and_finer_skips_have_longer_paths():
    assert (
        measure_receptive_field(
            unet.MultiResBlock(3, 12, "elu").eval(), (1, 3, 16, 16), (8, 8)
        ).sum()
        == 7 * 7
    )
    paths = build_tiny_network("multiresunet", widths=[6] * 5).paths
    assert [len(path) for path in paths[:4]] == [4, 3, 2, 1]


def test_chained_pooling_widens_the_receptive_field_with_each_link():
    assert (
        measure_receptive_field(refinenet.ChainedPooling(8, "elu"), (64, 8, 21, 21), (10, 10))
        .any(0)
        .sum()
        == 13
    )
