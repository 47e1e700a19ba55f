"""Filling a template. Every value is escaped and every picture inlined."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from aurora.base.files import whole_file
from aurora.images.codec import encode_png


def data_uri(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def _decibels(value: float, digits: int = 2) -> str:
    return f"{value:.{digits}f}"


def _signed(value: float, digits: int = 2) -> str:
    return f"{value:+.{digits}f}".replace("-", "−")


def _setting(value: Any) -> Any:
    """Floats to four figures, without an exponent where `g` would need none."""
    return f"{float(f'{value:.4g}'):,g}" if isinstance(value, float) else value


_environment = Environment(
    loader=PackageLoader("aurora.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "png": lambda pixels: data_uri(encode_png(pixels), "image/png"),
    "db": _decibels,
    "ssim": "{:.4f}".format,
    "signed": _signed,
    "setting": _setting,
}


def write_page(path: Path, template: str, **values: Any) -> None:
    page = _environment.get_template(template).render(values)
    with whole_file(path) as partial:
        # A file name need not be valid Unicode.
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
