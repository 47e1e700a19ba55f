"""The model as `mlflow.pyfunc.load_model` and `mlflow models serve` run it."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.telemetry import set_telemetry_client

from aurora.adapters.mlflow.scoring_server import (
    acquire_unless_cancelled,
    install_request_hooks,
    raise_if_cancelled,
)
from aurora.base.errors import AuroraError, suggest
from aurora.base.own_code import OwnCode
from aurora.base.privacy import disable_telemetry
from aurora.images.ranges import ValueRange
from aurora.images.rewriting import Output, Part, rewrite_encoded
from aurora.inference import Denoiser
from aurora.inference.builtin_denoiser import BuiltinDenoiser
from aurora.inference.treatment import treatment_of
from aurora.networks.weights import load_model

#: Beside the weights, the source of a project's own network.
OWN_CODE = "own-code.json"
#: Beside the weights, an empty file that stands for both built-in models. The code has those.
BUILTIN_MARKER = "builtin"
LINEAR = {"auto": None, "yes": True, "no": False}

ForPixels = Callable[[np.ndarray], Any]
#: Takes a file, and a function that gives its result the form of the request.
ForFiles = Callable[[bytes, Callable[[bytes], Any]], Any]


class ServedDenoiser:
    def __init__(self, denoiser: Denoiser) -> None:
        self.denoiser = denoiser
        # One request already fills the processor; more at once would only multiply the memory.
        self._turn = threading.Lock()

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Answer in the form that was given: pixels, a file's bytes or base64, or many of them."""
        try:
            for_pixels, for_files = self._prepared(**(params or {}))
            with acquire_unless_cancelled(self._turn):
                return _each_image(model_input, for_pixels, for_files)
        except AuroraError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _prepared(
        self,
        strength: float = 1.0,
        ensemble: bool = False,
        range: Sequence[float] = (),
        linear: str = "auto",
        format: str = "",
        quality: int = 0,
        dtype: str = "auto",
        details: bool = False,
    ) -> tuple[ForPixels, ForFiles]:
        """The arguments are a request's `params`, which cannot be None."""
        if linear not in LINEAR:
            raise AuroraError(f"linear cannot be '{linear:.40}'; {suggest(linear, LINEAR)}")
        levels = ValueRange.of(range) if len(range) else None
        treatment = treatment_of(self.denoiser, strength, ensemble, levels, LINEAR[linear])
        output = Output(format or None, quality or None, dtype)

        def build_answer(image: Any, label: str, notes: list[str]) -> Any:
            return {"image": image, "model": label, "notes": notes} if details else image

        def denoise_pixels(array: np.ndarray) -> Any:
            selected = self.denoiser.select_for(array)
            result_dtype = None if dtype in ("auto", "same") else dtype
            result = selected.apply(
                array, strength, ensemble, value_range=levels, dtype=result_dtype
            )
            return build_answer(result, selected.label, [])

        def denoise_file(data: bytes, encode: Callable[[bytes], Any]) -> Any:
            labels: list[str] = []
            notes: list[str] = []

            def apply_until_cancelled(part: Part) -> np.ndarray:
                labels.append(self.denoiser.select(part.is_photograph).label)
                return treatment.apply(replace(part, progress=lambda _: raise_if_cancelled()))

            cancellable = replace(treatment, apply=apply_until_cancelled)
            result = rewrite_encoded(data, cancellable, output, notes.extend)
            return build_answer(encode(result), ", ".join(dict.fromkeys(labels)), notes)

        return denoise_pixels, denoise_file


def _each_image(value: Any, for_pixels: ForPixels, for_files: ForFiles) -> Any:
    raise_if_cancelled()
    each = partial(_each_image, for_pixels=for_pixels, for_files=for_files)
    match value:
        case bytes() | bytearray():
            return for_files(bytes(value), bytes)
        case str():
            return for_files(_from_base64(value), lambda result: b64encode(result).decode())
        case dict() if value:
            return {name: each(item) for name, item in value.items()}
        case pd.DataFrame() | pd.Series():
            return value.map(each)
        case np.ndarray() if value.dtype.kind in "OU":
            return each(value.tolist())
        case np.ndarray() if value.ndim == 4 and len(value):
            results = [for_pixels(image) for image in value]
            return np.stack(results) if isinstance(results[0], np.ndarray) else results
        case np.ndarray():
            return for_pixels(value)
        case [_, *_]:
            return [each(item) for item in value]
    raise AuroraError(
        f"expected a NumPy image, or an image file as bytes or base64, not {value!r:.40}"
    )


def _from_base64(text: str) -> bytes:
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise AuroraError(f"an image sent as text must be in base64 ({error})") from error


def _load_pyfunc(data_path: str) -> ServedDenoiser:
    """MLflow calls this by name."""
    # MLflow was imported first, so it has to be told to read the switch again.
    disable_telemetry()
    set_telemetry_client()
    install_request_hooks()
    if Path(data_path).with_name(BUILTIN_MARKER).exists():
        return ServedDenoiser(BuiltinDenoiser())
    # Whoever loads an MLflow model runs the code in its folder, so this is trusted like the rest.
    code = Path(data_path).with_name(OWN_CODE)
    model = load_model(Path(data_path), lambda *_: OwnCode.from_json(code.read_text()))
    return ServedDenoiser(Denoiser(model, label=model.network.name))
