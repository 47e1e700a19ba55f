"""Writing weights as an MLflow model that needs nothing outside its own folder."""

from base64 import b64encode
from importlib.metadata import packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

import aurora
from aurora.adapters.mlflow.integrity import write_digests
from aurora.adapters.mlflow.served import BUILTIN_MARKER, OWN_CODE
from aurora.adapters.mlflow.versions import WEIGHTS_IN_MODEL
from aurora.images.codec import encode_png
from aurora.networks.weights import Model, save_model

#: What `aurora.adapters.mlflow.served` imports. Ray and DVC are not among them.
REQUIREMENTS = (
    "imagecodecs", "mlflow", "numpy", "openimageio", "pandas", "pi-heif", "pillow", "pyvips",
    "pyvips-binary", "rawpy", "safetensors", "simplejpeg", "tifffile", "tifftools", "torch",
)  # fmt: skip


def save_pyfunc(model: Model, directory: Path, is_builtin: bool = False) -> None:
    """Fill `directory`, which must be absent or empty. No tracking store is involved.

    With `is_builtin`, it selects between the built-in models for each image.
    """
    code, needed = model.network.code, set(REQUIREMENTS)
    for module in code.outside_imports - {"aurora"} if code else ():
        needed.update(packages_distributions().get(module, []))
    with TemporaryDirectory() as scratch:
        save_model(model, weights := Path(scratch, Path(WEIGHTS_IN_MODEL).name))
        mlflow.pyfunc.save_model(
            str(directory),
            loader_module="aurora.adapters.mlflow.served",
            data_path=str(weights),
            code_paths=[str(Path(aurora.__file__).parent)],
            signature=_signature(),
            input_example=[b64encode(encode_png(np.full((2, 2, 3), 128, np.uint8))).decode()],
            # A local label such as "+cpu" names a build that package indexes do not have.
            pip_requirements=sorted(f"{name}=={version(name).split('+')[0]}" for name in needed),
        )
    if code:
        (directory / WEIGHTS_IN_MODEL).with_name(OWN_CODE).write_text(code.to_json())
    if is_builtin:
        (directory / WEIGHTS_IN_MODEL).with_name(BUILTIN_MARKER).touch()
    write_digests(directory)


def _signature() -> ModelSignature:
    images = Schema([ColSpec("binary")])
    settings = [
        ParamSpec("strength", "double", 1.0),
        ParamSpec("ensemble", "boolean", False),
        ParamSpec("range", "double", [], (-1,)),
        ParamSpec("linear", "string", "auto"),
        ParamSpec("format", "string", ""),
        ParamSpec("quality", "long", 0),
        ParamSpec("dtype", "string", "auto"),
        ParamSpec("details", "boolean", False),
    ]
    signature = ModelSignature(images, images, ParamSchema(settings))
    # No MLflow schema admits both files and pixel arrays. This leaves the checking to the model.
    signature._is_signature_from_type_hint = True
    return signature
