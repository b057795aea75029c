"""The comparison with the LiteLLM proxy as an SVG, in colours that can be read on light and dark pages."""

from html import escape

from .report import Table

_TEXT, _OURS, _THEIRS = "#768390", "#2f81f7", "#9aa4ae"
_WIDTH, _LEFT, _LONGEST, _ROW, _TOP = 760, 230, 340, 48, 40


def draw(table: Table) -> str:
    """A pair of bars for each row: a measure, our figure, theirs and the ratio. Each has its own scale."""
    parts = [
        _bar(_LEFT, 8, 13, _OURS, "Backscroll, with memory"),
        _bar(_LEFT + 210, 8, 13, _THEIRS, "LiteLLM proxy, without"),
    ]
    for index, (measure, ours, theirs, ratio, *_) in enumerate(table.rows):
        y, scale = _TOP + index * _ROW, _LONGEST / max(ours.value, theirs.value)
        parts += [
            f'<text x="{_LEFT - 12}" y="{y + 20}" text-anchor="end">{escape(measure)}</text>',
            _bar(_LEFT, y, ours.value * scale, _OURS, str(ours)),
            _bar(_LEFT, y + 17, theirs.value * scale, _THEIRS, str(theirs)),
            f'<text x="{_WIDTH - 8}" y="{y + 21}" text-anchor="end" font-size="16" font-weight="600" '
            f'fill="{_OURS}">{ratio} less</text>',
        ]
    height = _TOP + len(table.rows) * _ROW - 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{_TEXT}">\n'
        f"<title>{escape(table.title)}</title>\n" + "\n".join(parts) + "\n</svg>\n"
    )


def _bar(x: int, y: int, length: float, colour: str, label: str) -> str:
    return (
        f'<rect x="{x}" y="{y}" width="{length:.1f}" height="13" rx="2" fill="{colour}"/>'
        f'<text x="{x + length + 6:.1f}" y="{y + 11}">{label}</text>'
    )
