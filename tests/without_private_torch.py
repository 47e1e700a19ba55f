"""A program: trains, denoises and exports on a torch that hides its private names from Aurora."""

import sys
from pathlib import Path
from types import ModuleType

import torch
import torch.fx


class Guarded(ModuleType):
    def __getattribute__(self, name):
        private = name == "ops" or (name.startswith("_") and not name.startswith("__"))
        if private and sys._getframe(1).f_globals.get("__name__", "").startswith("aurora"):
            raise AttributeError(f"this torch has no {name}")
        return super().__getattribute__(name)


def hide_private_names():
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "torch" and type(module) is ModuleType:
            module.__class__ = Guarded
    export = torch.onnx.export

    def export_without_tracing(*arguments, dynamo=True, **options):
        if not dynamo:
            raise TypeError("this torch has no legacy exporter")
        return export(*arguments, **options)

    torch.onnx.export = export_without_tracing


def work(folder):
    import numpy as np
    from engine_networks import disturbed
    from jobs import smooth_dataset, tiny_job, trained

    from aurora.base.hardware import has_int8
    from aurora.inference import Denoiser
    from aurora.inference.onnx_export import export_onnx, onnx_runner
    from aurora.networks.weights import Model

    training = trained(tiny_job(smooth_dataset(folder / "data"), steps=6, validate_every=3))
    results = {"losses": np.array(list(training.history.losses))}
    model, scales = Model(disturbed("gated")), Model(disturbed("unet"))
    image = np.random.default_rng(0).uniform(0.3, 0.7, (161, 170, 3)).astype(np.float32)
    results["unet"] = Denoiser(scales, "cpu", "fp32").restore(image)
    for precision in ["fp32", "bf16"] + ["int8"] * has_int8(torch.device("cpu")):
        results[precision] = Denoiser(model, "cpu", precision).restore(image)
    export_onnx(Model(disturbed("dncnn")), folder / "model.onnx")
    run = onnx_runner((folder / "model.onnx").read_bytes())
    return results | {"onnx": run(image.transpose(2, 0, 1)[None])}


if __name__ == "__main__":
    hide_private_names()
    torch.save(work(Path(sys.argv[1])), Path(sys.argv[1], "results.pt"))
