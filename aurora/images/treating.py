"""Taking the pages of a file to a network and back: their range, their curve and their alpha."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from aurora.images.codec import ImageFile
from aurora.images.page import Page
from aurora.images.pixels import as_type, convert_values, working_type
from aurora.images.ranges import UNIT, Stated, ValueRange, find_range
from aurora.images.resizing import resized
from aurora.images.sensor_light import denoise_sensor_light
from aurora.images.tone import ToneCurve

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Part:
    """Channels of one page that belong together."""

    #: H×W×C, upright and without alpha.
    pixels: np.ndarray
    value_range: ValueRange
    rgb: bool
    #: To be told the fraction of this part that is done.
    progress: Progress
    is_photograph: bool = False
    #: That of the result, if it differs from that of `pixels`.
    dtype: np.dtype | None = None


@dataclass(frozen=True)
class ModelChoice:
    """The model that a page is given to."""

    #: Whether it takes values as they are, without a range or a tone curve.
    is_range_free: bool = False
    #: Tells the user which model it is, if there was a choice.
    note: str = ""


@dataclass(frozen=True)
class Treatment:
    #: Must return the part's dtype, and make the height and the width `scale` times as large.
    apply: Callable[[Part], np.ndarray]
    scale: int = 1
    #: How many channels `apply` would best take at once.
    channels: int = 3
    #: Called once for all pages that are alike, unless there is a `value_range`.
    find_range: Callable[[Iterable[np.ndarray], np.dtype, Stated, bool], ValueRange] = find_range
    value_range: ValueRange | None = None
    #: Whether the values are in proportion to the light. By default the file says.
    linear: bool | None = None
    #: Is told whether a page is a photograph.
    select_model: Callable[[bool], ModelChoice] = lambda is_photograph: ModelChoice()
    #: Asked about a picture that names no curve but looks linear: whether to take it for linear.
    trusts_looks: Callable[[], bool] = lambda: False
    #: The share of the noise that `apply` takes out, if it is a denoiser. Its result should then
    #: hold as much light as its input.
    denoises: float = 0


class Work:
    """With `dtype`, the pages that have the first page's dtype are converted to it."""

    def __init__(
        self,
        file: ImageFile,
        treatment: Treatment,
        progress: Progress,
        dtype: np.dtype | None = None,
    ) -> None:
        self._file, self._treatment, self._progress, self._dtype = file, treatment, progress, dtype
        self._ranges: dict[tuple[object, ...], ValueRange] = {}

    def select_model(self, page: Page) -> ModelChoice:
        return self._treatment.select_model(self._file.is_photograph(page))

    def get_result_page(self, page: Page) -> Page:
        """`page` itself, unless its dtype changes."""
        if self._dtype is None or page.dtype != self._file.pages[0].dtype:
            return page
        return replace(page, dtype=self._dtype, bits=None)

    def treated(self, pages: list[Page]) -> Iterator[np.ndarray]:
        """Each page's bands as the file stores them, with the new pixels."""
        for number, page in enumerate(pages):
            yield self._treat(page, number, len(pages))

    def levels(self, page: Page) -> ValueRange:
        """Black and white for a format that lacks the type of the file's one page."""
        file = self._file
        if given := self._treatment.value_range:
            return given
        if file.is_linear or page.space == "cmyk":
            return ValueRange(0, page.white)
        return find_range(
            [file.shown(page)], page.dtype, file.own_levels, page.space == "rgb", headroom=False
        )

    def _treat(self, page: Page, number: int, count: int) -> np.ndarray:
        treatment, result_page = self._treatment, self.get_result_page(page)
        gain = 1 if self._file.is_measurement(page) else result_page.white / page.white

        def report(fraction: float) -> None:
            self._progress((number + fraction) / count)

        if page.develop and self._uses_sensor_light(page):
            stored = page.develop(partial(self._denoise_raw, page, report))
            return _convert_bands(stored, page, result_page, gain)
        stored = self._file.stored(page)
        colours = page.shown(stored)
        stored = _convert_bands(stored, page, result_page, gain)
        dtype = result_page.dtype if gain == 1 else working_type(page.dtype)
        result = self._restore_channels(page, colours, dtype, report)
        if treatment.scale > 1:
            stored = _larger_canvas(result_page, stored, treatment.scale)
        result_page.put(result if gain == 1 else as_type(result * gain, result_page.dtype), stored)
        return stored

    def _uses_sensor_light(self, page: Page) -> bool:
        """A given range or curve refers to the 16-bit image, unless the model needs neither."""
        is_overridden = bool(self._treatment.value_range or self._file.is_linear)
        is_range_free = self.select_model(page).is_range_free
        return self._treatment.denoises > 0 and (is_range_free or not is_overridden)

    def _denoise_raw(self, page: Page, progress: Progress, light: np.ndarray) -> np.ndarray:
        is_photograph = self._file.is_photograph(page)

        def denoise(pixels: np.ndarray) -> np.ndarray:
            part = Part(pixels, UNIT, page.space == "rgb", progress, is_photograph)
            return self._treatment.apply(part)

        upright = page.upright(light)
        if self.select_model(page).is_range_free:
            upright[:] = denoise(np.ascontiguousarray(upright))
        else:
            upright[:] = denoise_sensor_light(upright, denoise)
        return light

    def _restore_channels(
        self, page: Page, colours: np.ndarray, dtype: np.dtype, progress: Progress
    ) -> np.ndarray:
        treatment, is_range_free = self._treatment, self.select_model(page).is_range_free
        curve = None if is_range_free else self._curve(page)
        # Three colours go together, and a model that is not for more takes the rest apart.
        is_whole = page.space == "grey" or page.channels in (3, treatment.channels)
        groups = [slice(0, page.channels)] if is_whole else [slice(0, 3), slice(3, page.channels)]
        results = []
        for done, group in enumerate(groups):
            pixels = colours[..., group]
            part = Part(
                curve.apply(pixels) if curve else pixels,
                UNIT if curve or is_range_free else self._range(page, group),
                _is_rgb(page, group),
                partial(_report_part, progress, done, len(groups)),
                self._file.is_photograph(page),
                None if curve or dtype == page.dtype else dtype,
            )
            result = treatment.apply(part)
            if curve:
                original = resized(pixels, *result.shape[:2])
                result = curve.undo(result, original, treatment.denoises > 0)
            results.append(result if result.dtype == dtype else convert_values(result, dtype))
        return np.dstack(results) if results[1:] else results[0]

    def _curve(self, page: Page) -> ToneCurve | None:
        given = self._treatment.value_range
        if given and self._file.is_linear:
            return ToneCurve.between(given, page.dtype)
        return self._file.curve

    def _range(self, page: Page, group: slice) -> ValueRange:
        """One for all pages of a kind, or a stack would flicker."""
        if self._treatment.value_range:
            return self._treatment.value_range
        key = *_kind(page), group.start, group.stop
        if key not in self._ranges:
            alike = (other for other in self._file.contents.pages if _kind(other) == _kind(page))
            pages = (self._file.shown(other)[..., group] for other in alike)
            is_main = _kind(page) == _kind(self._file.pages[0])
            stated = self._file.own_levels if is_main else Stated(page.bits)
            self._ranges[key] = self._treatment.find_range(
                pages, page.dtype, stated, _is_rgb(page, group)
            )
        return self._ranges[key]


def _report_part(progress: Progress, before: int, count: int, fraction: float) -> None:
    progress((before + fraction) / count)


def _convert_bands(stored: np.ndarray, page: Page, result_page: Page, gain: float) -> np.ndarray:
    """`stored` in the result's dtype, with its channels multiplied by `gain`."""
    if result_page is page:
        return stored
    gains = np.ones(stored.shape[2], working_type(page.dtype))
    gains[: page.channels] = gain
    gains[page.channels : page.channels + page.alpha] = result_page.white / page.white
    return convert_values(stored * gains, result_page.dtype)


def _kind(page: Page) -> tuple[object, ...]:
    return page.dtype, page.channels, page.space, page.is_preview


def _is_rgb(page: Page, group: slice) -> bool:
    return page.space != "grey" and group == slice(0, 3)


def _larger_canvas(page: Page, stored: np.ndarray, scale: int) -> np.ndarray:
    """Room for the larger colours, beside the alpha that goes with them."""
    height, width, count = stored.shape
    canvas = np.zeros((height * scale, width * scale, count), stored.dtype)
    if count > page.channels:
        canvas[..., page.channels :] = resized(stored[..., page.channels :], *canvas.shape[:2])
    if page.alpha:
        canvas[..., page.channels] = canvas[..., page.channels].clip(0, page.white)
    return canvas
