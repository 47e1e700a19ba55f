"""Tables in Markdown that also read well in a terminal."""

import re


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    """Every cell stays text, whatever a file or a source is named."""
    lines = [[re.sub(r"([|<\[*\\])", r"\\\1", cell) for cell in row] for row in [headings, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
