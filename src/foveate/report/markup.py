"""The tables as Markdown and as booktabs LaTeX. Whatever a user or a model wrote stays text."""

import re
import unicodedata
from collections.abc import Iterable

from foveate.report.tables import Entry, Table

LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*-`'"},  # no optional arguments after \\, no ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "†": r"\dag{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "×": r"$\times$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030c": "v", "\u0327": "c"}
LINE_CHARACTERS = 92  # of \footnotesize figures across an article's text
PAGE_LINES = 48


def printable(text: str) -> str:
    """One line without control characters."""
    return "".join(each if each.isprintable() else "\ufffd" for each in " ".join(text.split()))


def escape_markdown(text: str) -> str:
    # Brackets and underscores inside words mean nothing alone; left bare, they keep the source readable.
    text = re.sub(r"[\\`*|$~#]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_latex(text: str) -> str:
    return "".join(map(_latex_character, printable(text)))


def _latex_character(character: str) -> str:
    if character in LATEX or character.isascii():
        return LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] in ACCENTS:
        return f"\\{ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character that it has no glyph for


def one_line(entry: Entry) -> str:
    return ", ".join(entry.lines).replace(", [", " [").replace(":,", ":")


def markdown(tables: list[Table], title: str, note: str) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escape_markdown, cells))} |"

    blocks = [f"# {escape_markdown(title)}"]
    for table in tables:
        rule = line(["---"] * len(table.keys) + ["---:"] * len(table.columns))
        rows = [line([*keys, *map(one_line, entries)]) for keys, entries in table.rows]
        blocks += [f"## {escape_markdown(table.title)}", "\n".join([line(table.keys + table.columns), rule, *rows])]
        blocks += [escape_markdown(each) for each in [*table.notes, note] if each]
    return "\n\n".join(blocks) + "\n"


def latex(tables: list[Table], note: str) -> str:
    floats = []
    for table in tables:
        longest = [max(map(len, column)) for column in zip(table.keys, *(keys for keys, _ in table.rows), strict=True)]
        widths = [min(width, 44 // len(longest)) for width in longest]
        align = "".join("l" if a == b else f"p{{{b / 2}em}}" for a, b in zip(longest, widths, strict=True))
        for piece in table.within(LINE_CHARACTERS - sum(widths)):
            count = PAGE_LINES // max(len(entry.lines) for _, entries in piece.rows for entry in entries)
            for start in range(0, len(piece.rows), count):
                floats.append(_float(piece, align, piece.rows[start : start + count], note))
    # LaTeX can hold only so many floats that it has not yet placed.
    batches = ("\n\n".join(floats[start : start + 16]) for start in range(0, len(floats), 16))
    return "% Needs \\usepackage{booktabs}\n" + "\n\n\\clearpage\n".join(batches) + "\n"


def _float(table: Table, align: str, rows: list[tuple[tuple[str, ...], list[Entry]]], note: str) -> str:
    def stacked(entry: Entry) -> str:
        lines = [escape_latex(entry.text), *(f"{{\\scriptsize {escape_latex(line)}}}" for line in entry.details)]
        return r"\begin{tabular}[t]{@{}r@{}}" + r" \\ ".join(lines) + r"\end{tabular}" if entry.details else lines[0]

    caption = " ".join([f"{table.title}.", *table.notes[:8], note])
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            f"\\caption{{{escape_latex(caption)}}}",
            f"\\begin{{tabular}}{{{align}{'r' * len(table.columns)}}}",
            r"\toprule",
            " & ".join(map(escape_latex, table.keys + table.columns)) + r" \\",
            r"\midrule",
            *(" & ".join([*map(escape_latex, keys), *map(stacked, entries)]) + r" \\" for keys, entries in rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )
