"""The networks, by name. No code outside this package names a particular one."""

from inspect import signature
from typing import Any

from aurora.base.errors import AuroraError, suggest
from aurora.base.own_code import OwnCode, is_reference
from aurora.networks.auroranet import AuroraNet
from aurora.networks.base import Network
from aurora.networks.dbdnet import DBDnet
from aurora.networks.diva import Diva, DivaA
from aurora.networks.dncnn import DnCNN
from aurora.networks.equivariant import EquivariantUNet
from aurora.networks.jain_seung import JainSeung
from aurora.networks.unet import UNet

__all__ = ["NETWORKS", "AuroraNet", "Network", "build_network"]

_ALL: list[type[Network]] = [
    AuroraNet,
    UNet,
    DnCNN,
    JainSeung,
    DBDnet,
    Diva,
    DivaA,
    EquivariantUNet,
]
NETWORKS = {network.name: network for network in _ALL}


def build_network(name: str | OwnCode, channels: int = 3, **options: Any) -> Network:
    """A freshly initialised network. `options` are the keyword arguments of its class.

    A name of the form `module:Name` imports that class from the project.
    """
    if isinstance(name, OwnCode):
        return _build_own(name, channels, options)
    if is_reference(name):
        return _build_own(OwnCode.read(name), channels, options)
    if name not in NETWORKS:
        raise AuroraError(f"there is no network '{name}'; {suggest(name, NETWORKS)}")
    _check_options(name, NETWORKS[name], options)
    return NETWORKS[name](channels, **options)


def _build_own(code: OwnCode, channels: int, options: dict[str, Any]) -> Network:
    kind = code.load()
    if not (isinstance(kind, type) and issubclass(kind, Network)):
        raise AuroraError(f"{code.reference} must be a subclass of aurora.Network")
    _check_options(code.reference, kind, options)
    with code.blamed():
        network = kind(channels=channels, **options)
    if type(getattr(network, "margin", None)) is not int or network.margin < 0:
        raise AuroraError(
            f"{code.reference} needs a `margin`: how many pixels an output pixel sees to each side"
        )
    network.name, network.code = code.reference, code
    network.channels, network.options = channels, options
    return network


def _check_options(name: str, kind: type[Network], options: dict[str, Any]) -> None:
    parameters = signature(kind).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known = [option for option in parameters if option != "channels"]
    if options and not known:
        raise AuroraError(f"{name} has no options; set them to {{}}")
    for option in options:
        if option not in known:
            raise AuroraError(f"{name} has no option '{option}'; {suggest(option, known)}")
