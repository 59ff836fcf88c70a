"""An experiment's `paper` settings: the layout of a paper's table, and which published table it repeats."""

from dataclasses import dataclass, field, fields
from typing import Any

from foveate.errors import InputError, check


@dataclass(frozen=True)
class Paper:
    """Rows and columns are given by `model`, `dataset`, `method`, `variant`, `metric` or a setting's dotted key."""

    title: str
    rows: dict[str, str]  # by heading
    columns: str
    metrics: list[str]
    table: str | None = None  # in conf/published.toml
    column_prefix: str = ""
    relative_gains: bool = False  # in parentheses after each figure
    names: dict[str, str] = field(default_factory=dict)  # the paper's, by method
    free_settings: list[str] = field(default_factory=list)  # that leave a cell comparable with the published one

    @classmethod
    def from_config(cls, config: Any) -> "Paper | None":
        if config is None:
            return None
        try:
            paper = cls(**config)
        except TypeError as error:
            known = ", ".join(each.name for each in fields(cls))
            raise InputError(f"paper takes the settings {known}, and needs the first four") from error
        check(isinstance(paper.rows, dict) and bool(paper.rows), "paper.rows", paper.rows, "headings and their keys")
        check(isinstance(paper.columns, str), "paper.columns", paper.columns, "one key, such as dataset")
        check(isinstance(paper.metrics, list), "paper.metrics", paper.metrics, "a list of metrics")
        return paper
