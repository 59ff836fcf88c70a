"""How far a cell got, and what went wrong."""

from collections import Counter
from dataclasses import dataclass

from foveate.report.inputs import ScoredCell
from foveate.thoughts import is_unfinished

MOST_REASONS = 3  # of each kind, in a table's notes


@dataclass
class Progress:
    """How far a cell got."""

    expected: int
    answered: int
    images: int
    error: str | None  # why the whole cell failed
    failures: list[tuple[str, str]]  # a sample's id, and why it failed
    inactive: Counter[str]  # why the method could not act, and how often
    unparsed: int
    remarks: list[str]  # on how its answers were read and scored
    judges: tuple[str, ...] = ()  # the models that gave its verdicts, as their server named them
    unfinished: int = 0  # the replies that ended while the model was still thinking

    @classmethod
    def of(cls, cell: ScoredCell) -> "Progress":
        unjudged = [(row.sample.id, row.judgement.failure) for row in cell.rows if row.judgement.failure]
        return cls(
            expected=cell.expected,
            answered=len(cell.rows) - len(unjudged),
            images=len({row.image for row in cell.rows}),
            error=cell.error,
            failures=[(sample.id, reason) for sample, reason in cell.failures] + unjudged,
            inactive=Counter(row.record.inactive for row in cell.rows if row.record.inactive is not None),
            unparsed=sum(row.judgement.unparsed for row in cell.rows),
            remarks=_remarks(cell),
            judges=tuple(sorted({verdict.model for row in cell.rows for verdict in row.judgement.verdicts})),
            unfinished=sum(is_unfinished(row.record.prediction) for row in cell.rows),
        )

    @property
    def complete(self) -> bool:
        return self.error is None and self.answered == self.expected

    def has_judge_of(self, other: "Progress") -> bool:
        """Whether no more than one judge gave all the verdicts of both cells."""
        return len({*self.judges, *other.judges}) <= 1

    @property
    def tally(self) -> dict[str, int]:
        return {"unparsed": self.unparsed, "failed": len(self.failures), "inactive": self.inactive.total()}

    def troubles(self) -> list[str]:
        """Why the cell or its samples failed, and why its method could not act, commonest first."""
        lines = [f"failed: {self.error}"] if self.error else []
        failed = Counter(reason for _, reason in self.failures)
        for kind, reasons in (("failed", failed), ("inactive", self.inactive)):
            ranked = reasons.most_common()
            lines += [f"{count} {kind}: {reason}" for reason, count in ranked[:MOST_REASONS]]
            if len(ranked) > MOST_REASONS:
                lines.append(f"{sum(count for _, count in ranked[MOST_REASONS:])} more {kind}: see samples.jsonl")
        if self.unparsed:
            unread = "all that the judge said" if self.judges else "the answer"
            lines.append(f"{self.unparsed} unparsed: the scorer could not read {unread}")
        if self.unfinished:
            lines.append(f"{self.unfinished} ran out of tokens while thinking, and so gave no answer")
        if len(self.judges) > 1:
            lines.append(
                f"judged by {' and '.join(self.judges)}, so not compared: set a new judge.folder to judge again"
            )
        return lines + self.remarks


def _remarks(cell: ScoredCell) -> list[str]:
    remarks = list(cell.notes)
    judgements = [row.judgement for row in cell.rows if not row.judgement.failure]
    unscored = sum(not judgement.counts and not judgement.unparsed for judgement in judgements)
    if 0 < unscored < len(judgements):
        remarks.append(f"{unscored} unscored: no reference answer")
    misread = sum(judgement.misread for judgement in judgements)
    if misread:
        scorer = cell.config["protocol"]["scorer"]
        remarks.append(
            f"the {scorer} scorer misreads {misread} of the replies, as its authors' code would; "
            "protocol.scorer=standard reads them"
        )
    return remarks
