"""Moving weights from one network to another of the same design."""

from torch import nn

from delineo_engine.models.networks.build import load_network
from delineo_engine.models.registry import Model


def blend_weights(
    network: nn.Module, model: Model, fraction: float = 1.0, head: bool = True
) -> None:
    """Interpolate each weight towards the model's. Weights of other classes are unchanged."""
    network_state = network.state_dict()
    for name, source_tensor in load_network(model).state_dict().items():
        fits = (
            source_tensor.shape == network_state[name].shape and source_tensor.is_floating_point()
        )
        if fits and (head or not name.startswith("head.")):
            network_state[name].lerp_(source_tensor, fraction)
