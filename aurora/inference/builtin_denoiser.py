"""The reference `builtin`: one model for photographs, and one for all other images."""

from aurora.builtin import BUILTIN, builtin_weights, select_builtin
from aurora.inference.denoiser import Denoiser
from aurora.networks.weights import Model, load_model


class BuiltinDenoiser(Denoiser):
    """Delegates each image to the built-in model for its kind. `model` is for photographs."""

    def __init__(self, device: str = "auto", precision: str = "auto", label: str = BUILTIN) -> None:
        def load_denoiser(is_photograph: bool) -> Denoiser:
            reference = select_builtin(is_photograph)
            return Denoiser(load_model(builtin_weights(reference)), device, precision, reference)

        self._for_photographs, self._for_other_images = load_denoiser(True), load_denoiser(False)
        super().__init__(self._for_photographs.model, device, precision, label)
        self._engines = self._for_photographs._engines

    @property
    def models(self) -> list[Model]:
        return [self.model, self._for_other_images.model]

    def select(self, is_photograph: bool) -> Denoiser:
        return self._for_photographs if is_photograph else self._for_other_images
