"""The tables as LaTeX. Whatever a user or a model wrote stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from foveate.report.render.markup import printable
from foveate.report.tables.table import COLUMN_GAP, Table, TableEntry

LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*`"},  # or they would join a preceding \\, ! or ?
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "–": "{--}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "“": "``",
    "”": "''",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030c": "v", "\u0327": "c"}
MARKS = {"*": "*", "†": r"\dagger", "‡": r"\ddagger"}
NAME_CHARACTERS = 34  # a longer name of a row is wrapped
FLOAT_LINES = 44  # that fit on a page, with a caption
APPENDIX_CHARACTERS = 104  # of \scriptsize text across a one-column paper
MOST_NOTES, MOST_NOTE_CHARACTERS = 20, 600  # in a caption
CHARACTER_POINTS = 4
PADDING = 4.5  # points on each side of a column, and up to twice that where there is room
PADDING_OF_SPREADS = 3  # subscripts are wider than their share of the characters


class FloatStyle(NamedTuple):
    environment: str
    font: str
    characters: int  # that fit across it in a two-column paper, gaps included


FLOAT_STYLES = (
    FloatStyle("table", r"\small", 48),
    FloatStyle("table*", r"\small", 102),
    FloatStyle("table*", r"\footnotesize", 110),
    FloatStyle("table*", r"\scriptsize", 118),
)


def escape_latex(text: str) -> str:
    escaped = "".join(map(_character, re.sub("-(?=-)", "-\0", printable(text))))
    return escaped.replace("\0", "{}")  # or -- would become a dash


def _character(character: str) -> str:
    if character in LATEX or character.isascii():
        return LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] in ACCENTS:
        return f"\\{ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character that it has no glyph for


def paper_file(table: Table) -> str:
    return f"% Needs \\usepackage{{booktabs}}\n{as_float(table)}\n"


def appendix_file(tables: list[Table]) -> str:
    """Tables of any length, which the package longtable breaks into pages."""
    head = "% Needs \\usepackage{booktabs,longtable}. In a two-column paper, put \\onecolumn before it.\n"
    pieces = [piece for table in tables for piece in table.within(APPENDIX_CHARACTERS - _names_width(table))]
    return head + "\n\n".join(map(_long_table, pieces)) + "\n"


def as_float(table: Table) -> str:
    """In one column or across two, in the largest font that fits. Columns that still do not fit go below the others."""
    width = _names_width(table) + sum(width + COLUMN_GAP for width in table.widths(_as_wide))
    style = next((style for style in FLOAT_STYLES if width <= style.characters), FLOAT_STYLES[-1])
    pieces = table.within(style.characters - _names_width(table), _as_wide)
    spare_points = max(style.characters - width, 0) * CHARACTER_POINTS
    has_spreads = any(entry.spread for row in table.rows for entry in row.entries)
    least_padding = PADDING_OF_SPREADS if has_spreads else PADDING
    padding = min(least_padding + spare_points / (2 * (len(table.keys) + len(table.columns))), 2 * PADDING)
    floats = []
    for number, page in enumerate(_pages(pieces)):
        caption = _caption(table) if number == 0 else "Continued."
        lines = [
            rf"\begin{{{style.environment}}}[tp]",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\label{{tab:{table.label}}}" if number == 0 else rf"\label{{tab:{table.label}-{number + 1}}}",
            rf"\medskip{style.font}\setlength{{\tabcolsep}}{{{padding:.1f}pt}}",
            "\n\\par\\medskip\n".join(map(_tabular, page)),
            rf"\end{{{style.environment}}}",
        ]
        floats.append("\n".join(lines))
    return "\n\n".join(floats)


def _as_wide(entry: TableEntry) -> str:
    """A text as wide as the entry, whose spread or ratio is set smaller."""
    return entry._replace(spread=entry.spread[1:], details=tuple(each.strip("()") for each in entry.details)).line


def _pages(pieces: list[Table]) -> Iterator[list[Table]]:
    """A float cannot break across pages, and longtable does not work in two columns, so long tables are cut here."""
    page: list[Table] = []
    for piece in pieces:
        page.append(replace(piece, rows=[]))
        for row in piece.rows:
            if sum(map(_height, page)) >= FLOAT_LINES:
                yield [part for part in page if part.rows]
                page = [replace(piece, rows=[])]
            page[-1].rows.append(row)
    yield page


def _height(table: Table) -> int:
    rows = sum(max(len(_wrapped(key)) for key in row.keys) for row in table.rows)
    return 3 + 2 * len(table.blocks()) + rows


def _names_width(table: Table) -> int:
    columns = zip(table.keys, *(row.keys for row in table.rows), strict=True)
    return sum(min(max(map(len, column)), NAME_CHARACTERS) + COLUMN_GAP for column in columns)


def _caption(table: Table) -> str:
    notes = [textwrap.shorten(note, MOST_NOTE_CHARACTERS) for note in table.caption[:MOST_NOTES]]
    rest = escape_latex(" ".join(notes)).replace(r"p \textless{} ", "$p<{}$")
    return rf"\textbf{{{escape_latex(table.title)}.}} {rest}".strip()


def _tabular(table: Table) -> str:
    lines = [rf"\begin{{tabular}}{{{_alignment(table)}}}", *_head(table), *_body(table), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _long_table(table: Table) -> str:
    lines = [
        r"{\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTcapwidth}{\linewidth}",
        rf"\begin{{longtable}}{{{_alignment(table)}}}",
        rf"\caption{{{_caption(table)}}} \\",
        *_head(table),
        r"\endfirsthead",
        *_head(table),
        r"\endhead",
        r"\bottomrule\endfoot",
        *_body(table),
        r"\end{longtable}}",
    ]
    return "\n".join(lines)


def _alignment(table: Table) -> str:
    return "l" * len(table.keys) + ("c" if table.kind == "main" else "r") * len(table.columns)


def _head(table: Table) -> list[str]:
    lines = [r"\toprule"]
    if any(column.group for column in table.columns):
        spans, rules = [], []
        for group, numbers in table.groups():
            spans.append(rf"\multicolumn{{{len(numbers)}}}{{c}}{{{escape_latex(group)}}}")
            first = len(table.keys) + numbers[0] + 1
            if group:
                rules.append(rf"\cmidrule(lr){{{first}-{first + len(numbers) - 1}}}")
        lines += [_line([""] * len(table.keys) + spans), " ".join(rules)]
    titles = [*table.keys, *(column.title for column in table.columns)]
    return [*lines, _line([escape_latex(title) for title in titles]), r"\midrule"]


def _body(table: Table) -> list[str]:
    columns = list(zip(*(row.entries for row in table.rows), strict=True))
    spreads = [max(len(entry.spread) for entry in column) for column in columns]
    digits = [max((len(entry.text) for entry in column if _is_plain_figure(entry)), default=0) for column in columns]
    lines = []
    for number, (block, rows) in enumerate(table.blocks()):
        if number:
            lines.append(r"\midrule")
        if block:
            span = len(table.keys) + len(table.columns)
            lines.append(rf"\multicolumn{{{span}}}{{l}}{{\textit{{{_name(block, 2 * NAME_CHARACTERS)}}}}} \\[1pt]")
        for row in rows:
            entries = list(map(_entry, row.entries, digits, spreads))
            lines.append(_line([*map(_name, row.keys), *entries]))
    return lines


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _wrapped(name: str, width: int = NAME_CHARACTERS) -> list[str]:
    return textwrap.wrap(name, width, break_on_hyphens=False) or [""]


def _name(name: str, width: int = NAME_CHARACTERS) -> str:
    lines = [escape_latex(line) for line in _wrapped(name, width)]
    if len(lines) == 1:
        return lines[0]
    return r"\begin{tabular}[t]{@{}l@{}}" + r" \\ ".join(lines) + r"\end{tabular}"


def _is_plain_figure(entry: TableEntry) -> bool:
    return not entry.details and re.fullmatch(r"\d+\.\d+", entry.text) is not None


def _entry(entry: TableEntry, width: int, spread_width: int) -> str:
    """Figures and spreads are padded to these widths, and marks take no room, so that decimal points line up."""
    if entry.details and entry.details[0].startswith("("):
        return rf"{escape_latex(entry.text)}\,{{\scriptsize {escape_latex(' '.join(entry.details))}}}"
    text = re.sub(r"(?<![\w.-])-(?=\d)", "$-$", escape_latex(entry._replace(mark="", spread="").line))
    if entry.best:
        text = rf"\textbf{{{text}}}"
    if _is_plain_figure(entry) and len(entry.text) < width:
        text = rf"\phantom{{{'0' * (width - len(entry.text))}}}{text}"
    if entry.spread:
        text += rf"$_{{\pm{entry.spread}}}$"
    if entry.mark:
        text += rf"\rlap{{$^{MARKS[entry.mark]}$}}"
    if entry.spread and len(entry.spread) < spread_width:
        text += rf"\phantom{{$_{{{'0' * (spread_width - len(entry.spread))}}}$}}"
    return text
