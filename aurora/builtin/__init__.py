"""The weights that come with Aurora. `README.md` beside them says how they were made."""

from pathlib import Path

from aurora.base.errors import AuroraError, suggest

BUILTIN = "builtin"
#: By the word after `builtin:`. The first is what `builtin` means where it must be one model.
BUILTIN_WEIGHTS = {
    name: Path(__file__).with_name(f"{name}.safetensors")
    for name in ("unet", "equivariant", "auroranet")
}


def is_builtin(reference: str) -> bool:
    return reference.partition(":")[0] == BUILTIN


def select_builtin(is_photograph: bool) -> str:
    """The reference of the built-in model for an image of that kind."""
    return f"{BUILTIN}:{'unet' if is_photograph else 'equivariant'}"


def builtin_weights(reference: str = BUILTIN) -> Path:
    """The file that `builtin` or `builtin:NETWORK` names."""
    network = reference.partition(":")[2] or next(iter(BUILTIN_WEIGHTS))
    if network not in BUILTIN_WEIGHTS:
        raise AuroraError(
            f"there are no built-in weights for '{network}'; {suggest(network, BUILTIN_WEIGHTS)}"
        )
    if not BUILTIN_WEIGHTS[network].is_file():
        raise AuroraError("this installation has no built-in model; name a weights file")
    return BUILTIN_WEIGHTS[network]
