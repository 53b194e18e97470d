"""From a card to its network, new or with a model's weights."""

import logging

import timm
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from delineo_engine.core.errors import DelineoError, InvalidFileError, format_validation_error
from delineo_engine.models.card import WEIGHTS_FILE, Card
from delineo_engine.models.networks import specs
from delineo_engine.models.networks.blocks import Segmenter
from delineo_engine.models.networks.ostransnet import OsTransnet
from delineo_engine.models.networks.pspnet import PspNet
from delineo_engine.models.networks.refinenet import RefineNet
from delineo_engine.models.networks.segnet import SegNet
from delineo_engine.models.networks.student import Student
from delineo_engine.models.networks.tfss import Tfss
from delineo_engine.models.networks.unet import UNet
from delineo_engine.models.networks.wmt import Wmt
from delineo_engine.models.registry import Model, create_damaged_weights_error

# timm warns that it drops the classifier's weights, which is what an encoder is.
logging.getLogger("timm").setLevel(logging.ERROR)


def build_network(card: Card, pretrained: bool) -> Segmenter:
    """`pretrained` downloads the encoder's weights, unless they are cached."""
    try:
        spec = specs.parse_network_spec(card.network)
    except ValidationError as error:
        problem = format_validation_error(error)
        raise DelineoError(f"The network of '{card.name}' is wrong: {problem}") from error
    encoder = getattr(spec, "encoder", None)
    if encoder and not timm.is_model(encoder.partition("@")[0]):
        raise DelineoError(f"timm has no encoder called '{encoder}'.")
    try:
        return _build_from_spec(spec, card, pretrained)
    except DelineoError:
        raise
    except Exception as error:  # timm passes on whatever the hub or an unsuited model raises.
        raise DelineoError(
            f"Cannot make the network of '{card.name}' ({type(error).__name__}). Check that its "
            "encoder suits it, and that any pretrained weights can be downloaded."
        ) from error


def load_network(model: Model) -> Segmenter:
    """In single precision, ready to run."""
    if not model.has_torch_weights:
        raise DelineoError(f"'{model.card.name}' has no {WEIGHTS_FILE} with a network in its card.")
    network = build_network(model.card, pretrained=False)
    try:
        weights = load_file(model.directory / WEIGHTS_FILE)
    except SafetensorError as error:
        raise create_damaged_weights_error(model.card) from error
    if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
        raise create_damaged_weights_error(model.card)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InvalidFileError(
            f"The weights of '{model.card.name}' do not match the network in its card.",
            model.directory / WEIGHTS_FILE,
        ) from error
    return network.eval()


def _build_from_spec(spec: specs.Spec, card: Card, pretrained: bool) -> Segmenter:
    channels = card.task.input_channels, card.task.output_channels
    if isinstance(spec, specs.StudentSpec):
        return Student(spec, *channels, pretrained)
    if card.window_px is None:
        raise DelineoError(
            f"The card of '{card.name}' needs window_px: the size it was trained at."
        )
    match spec:
        case specs.TfssSpec():
            return Tfss(spec, *channels, card.window_px, pretrained)
        case specs.WmtSpec():
            return Wmt(spec, *channels, card.window_px)
        case specs.OsTransnetSpec():
            return OsTransnet(spec, *channels, card.window_px, pretrained)
        case specs.PspNetSpec():
            return PspNet(spec, *channels, card.window_px, pretrained)
        case specs.RefineNetSpec():
            return RefineNet(spec, *channels, pretrained)
        case specs.PlainSpec():
            return (SegNet if spec.architecture == "segnet" else UNet)(spec, *channels)
