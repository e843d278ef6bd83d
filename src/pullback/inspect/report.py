"""What `explain` returns, as text and as HTML."""

import linecache
import os
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

_MOST_SHOWN = 40
_MOST_LINES = 4
_CELL_STYLE = "vertical-align:top;padding:3px 8px;border-top:1px solid #8884"
_MARGIN, _BOX_WIDTH, _LONGEST_BAR, _BOX_HEIGHT, _GAP = 130, 300, 240, 26, 14


class Line(NamedTuple):
    """A line of the user's, and the primitives of it, or of its derivative, that a kernel computes."""

    file: str
    number: int
    is_derivative: bool
    operations: list[str]

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"

    @property
    def summary(self) -> str:
        return "derivative: " * self.is_derivative + ", ".join(dict.fromkeys(self.operations))

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class Kernel(NamedTuple):
    """A part of a compiled program. Its figures are totals for one call; `number` is its place in time."""

    number: int
    kind: str
    seconds: float
    flops: int
    bytes: int
    threaded: bool
    # The costliest first.
    lines: list[Line]
    # The numbers of the kernels that read its results, and why it is not fused with the first of them.
    readers: list[int]
    obstacle: str

    @property
    def title(self) -> str:
        return f"#{self.number} {self.kind}"

    @property
    def fusion(self) -> str:
        return f"Not fused{f' with #{self.readers[0]}' if self.readers else ''}: {self.obstacle}."


def _scaled(value: float, unit: str) -> str:
    prefixes = (
        {"G": 1e9, "M": 1e6, "k": 1e3, "": 1} if unit != "s" else {"": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
    )
    prefix, scale = next(
        (pair for pair in prefixes.items() if value >= pair[1] * 0.9995), list(prefixes.items())[-1]
    )
    return f"{value / scale:.3g} {prefix}{unit}"


@dataclass(frozen=True, repr=False)
class Explanation:
    """The time of one call of a function, and its kernels, the costliest first."""

    name: str
    seconds: float
    kernels: Sequence[Kernel]

    @property
    def _heading(self) -> str:
        count = len(self.kernels)
        return f"{self.name}: {_scaled(self.seconds, 's')} a call, in {count} kernel{'s' * (count != 1)}"

    @property
    def _ending(self) -> str:
        rest = self.kernels[_MOST_SHOWN:]
        seconds = _scaled(sum(kernel.seconds for kernel in rest), "s")
        return f"{len(rest)} more kernels take {seconds} together; all are in .kernels." * bool(rest)

    def _figures(self, kernel: Kernel) -> list[str]:
        share = f"{kernel.seconds / self.seconds:.0%}"
        return [
            _scaled(kernel.seconds, "s"),
            share,
            _scaled(kernel.flops, "FLOPs"),
            _scaled(kernel.bytes, "bytes"),
        ]

    def __repr__(self) -> str:
        rows = [self._heading]
        for kernel in self.kernels[:_MOST_SHOWN]:
            time, share, flops, size = self._figures(kernel)
            rows += ["", f"{kernel.title}{', threaded' * kernel.threaded}: {time} ({share}), {flops}, {size}"]
            rows += [
                f"    {line.place}  {line.text}  [{line.summary}]" for line in kernel.lines[:_MOST_LINES]
            ]
            if others := dict.fromkeys(line.place for line in kernel.lines[_MOST_LINES:]):
                rows.append(f"    and {', '.join(others)}")
            rows.append(f"    {kernel.fusion}")
        return "\n".join([*rows, "", self._ending]).rstrip()

    def _repr_html_(self) -> str:
        def cell(content: str, align: str = "left", tag: str = "td") -> str:
            return f'<{tag} style="text-align:{align};{_CELL_STYLE}">{content}</{tag}>'

        def row(kernel: Kernel) -> str:
            lines = [
                f'<b title="{escape(line.file)}">{escape(line.place)}</b> <code>{escape(line.text)}</code> '
                f"<small>{escape(line.summary)}</small>"
                for line in kernel.lines[:_MOST_LINES]
            ]
            if others := dict.fromkeys(line.place for line in kernel.lines[_MOST_LINES:]):
                lines.append(escape(", ".join(others)))
            name = kernel.title.replace(" ", "&nbsp;") + "<br><small>threaded</small>" * kernel.threaded
            figures = [cell(figure.replace(" ", "&nbsp;"), "right") for figure in self._figures(kernel)]
            cells = cell(name), *figures, cell("<br>".join(lines)), cell(escape(kernel.fusion))
            return f"<tr>{''.join(cells)}</tr>"

        titles = ("Kernel", "Time", "Share", "Work", "Memory", "Lines", "Fusion")
        head = "".join(
            cell(title, "right" if 0 < at < 5 else "left", "th") for at, title in enumerate(titles)
        )
        rows = "".join(map(row, self.kernels[:_MOST_SHOWN]))
        table = f'<table style="border-collapse:collapse;font:inherit"><tr>{head}</tr>{rows}</table>'
        body = f"<p><b>{escape(self._heading)}</b></p>{table}<p>{self._ending}</p>{self._picture()}"
        return f'<div style="font:13px sans-serif">{body}</div>'

    def _picture(self) -> str:
        """Draw the kernels from first to last, with an arrow to each reader and a bar for each time."""
        shown = sorted(self.kernels[:_MOST_SHOWN])
        tops = {kernel.number: 1 + row * (_BOX_HEIGHT + _GAP) for row, kernel in enumerate(shown)}
        shapes = []
        for kernel in shown:
            top = tops[kernel.number]
            for end in [tops[reader] for reader in kernel.readers if reader in tops]:
                if end - top == _BOX_HEIGHT + _GAP:
                    path = f"M{_MARGIN + _BOX_WIDTH // 2} {top + _BOX_HEIGHT}v{_GAP}m-4 -6l4 6l4 -6"
                else:  # A longer arc swings further out, so that arcs nest.
                    bend = _MARGIN * 80 // (80 + (end - top) // 2)
                    first, last = top + _BOX_HEIGHT - 8, end + 8
                    path = f"M{_MARGIN} {first}C{bend} {first} {bend} {last} {_MARGIN} {last}m-6 -4l6 4l-6 4"
                shapes.append(f'<path d="{path}" fill="none" stroke="#888"/>')
            length = round(_LONGEST_BAR * kernel.seconds / (self.kernels[0].seconds or 1))
            place = kernel.lines[0].place[-22:] if kernel.lines else ""
            shapes.append(
                f'<g transform="translate({_MARGIN} {top})"><title>{escape(kernel.fusion)}</title>'
                f'<rect width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="5" stroke="#888" fill="none"/>'
                f'<text x="8" y="17"><tspan font-weight="bold">{kernel.title}</tspan> {escape(place)}</text>'
                f'<rect x="{_BOX_WIDTH + 8}" y="5" width="{length}" height="16" fill="#e8833a"/>'
                f'<text x="{_BOX_WIDTH + 14 + length}" y="17">{self._figures(kernel)[0]}</text></g>'
            )
        size = (
            f'width="{_MARGIN + _BOX_WIDTH + _LONGEST_BAR + 80}" height="{len(shown) * (_BOX_HEIGHT + _GAP)}"'
        )
        head = f'role="img" aria-label="The graph of kernels" {size} font-size="12" fill="currentColor"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {head}>{"".join(shapes)}</svg>'
