"""The tables as Markdown and as booktabs LaTeX. Whatever a user or a model wrote stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from foveate.report.tables import Entry, Table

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
    "†": r"\dag{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "×": r"$\times$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030c": "v", "\u0327": "c"}
LINE_CHARACTERS = 88  # of \footnotesize figures across an article's text
NAME_CHARACTERS = 28
PAGE_LINES = 40
MOST_NOTES = 6  # in a caption


def printable(text: str) -> str:
    """One line without control characters."""
    return "".join(each if each.isprintable() else "\ufffd" for each in " ".join(text.split()))


def escape_markdown(text: str) -> str:
    # Brackets and underscores inside words mean nothing alone; left bare, they keep the source readable.
    text = re.sub(r"[\\`*|$~#]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, printable(text))))  # -- would become a dash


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
        names = zip(table.keys, *(keys for keys, _ in table.rows), strict=True)
        taken = sum(min(max(map(len, column)), NAME_CHARACTERS) + 2 for column in names)
        for piece in table.within(LINE_CHARACTERS - taken):
            pages: dict[int, list[str]] = {}
            lines = 0
            for keys, entries in piece.rows:
                wrapped = [textwrap.wrap(key, NAME_CHARACTERS, break_on_hyphens=False) for key in keys]
                lines += max(map(len, [*wrapped, *(entry.lines for entry in entries)]))
                cells = [_stacked(each, "l") for each in wrapped]
                cells += [_stacked(entry.lines, "r", r"\scriptsize ") for entry in entries]
                pages.setdefault((lines - 1) // PAGE_LINES, []).append(" & ".join(cells) + r" \\")
            floats += [_float(piece, rows, note) for rows in pages.values()]
    # LaTeX can hold only so many floats that it has not yet placed.
    batches = ("\n\n".join(floats[start : start + 16]) for start in range(0, len(floats), 16))
    return "% Needs \\usepackage{booktabs}\n" + "\n\n\\clearpage\n".join(batches) + "\n"


def _stacked(lines: Sequence[str], align: str, later_style: str = "") -> str:
    text = rf" \\ {later_style}".join(map(escape_latex, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}{align}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _float(table: Table, rows: list[str], note: str) -> str:
    notes = [textwrap.shorten(each, 300) for each in table.notes[:MOST_NOTES]]
    notes += ["More notes are in table.md."] * (len(table.notes) > MOST_NOTES)
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            f"\\caption{{{escape_latex(' '.join([f'{table.title}.', *notes, note]))}}}\\smallskip",
            f"\\begin{{tabular}}{{{'l' * len(table.keys)}{'r' * len(table.columns)}}}",
            r"\toprule",
            " & ".join(map(escape_latex, table.keys + table.columns)) + r" \\",
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )
