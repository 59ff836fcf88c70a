"""OPERA (Huang et al., 2024): a beam search that penalises over-trust in one generated token, and rolls back."""

from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foveate.engine.beams import MAX_BEAMS, Beam, Beams, BeamSearch
from foveate.engine.passes import Decoding, Plan
from foveate.engine.searches import Iteration, NodeReading, Outlook, Searching, Start, TokenNode
from foveate.errors import InputError, check, check_flags, is_number, is_whole
from foveate.methods.base import Answer, Method, Question
from foveate.models.input_format import InputFormat

WARM_UP = 10  # tokens, for which attention to the image is rewarded instead, and to which no rollback goes
PRODUCT_UNIT = np.float32(1e-7)
HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Opera(Method, BeamSearch):
    candidates: int = 5  # tokens that each beam looks ahead with
    scale: float = 50
    weight: float = 1.0
    threshold: int = 15  # a rollback needs more votes than this from every beam
    shared_pool: bool = False  # the released defect: a rollback does not copy the finished beams that it restores

    needs_attention = True
    goes_back = True

    def __call__(self, question: Question) -> Plan[Answer]:
        (result,) = yield [question.ask(search=self)]
        inactive = question.steer.idle if question.steer and not result.edited else None  # OPERA rescores every step
        rollbacks = [iteration for iteration in result.found.trace if iteration.rollback_to is not None]
        return Answer(result.text, result.token_ids, inactive=inactive, extra={"rollbacks": len(rollbacks)})

    @property
    def width(self) -> int:
        return self.beams * self.candidates

    def run(self, start: Start) -> Searching:
        return _Run(self, start).search()

    def check_protocol(self, style: InputFormat, decoding: Decoding) -> None:
        if decoding.temperature or decoding.top_p < 1:
            raise InputError("OPERA is a beam search and does not sample: use decoding=beam")
        own = Decoding(beams=self.beams, length_penalty=self.length_penalty, count_prompt=self.count_prompt)
        if decoding.search() != own.search():
            raise InputError("OPERA needs decoding=beam with its own beams, length_penalty and count_prompt")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_allowed = is_whole(self.candidates, max(2, self.beams)) and self.candidates <= MAX_BEAMS
        expected = f"a whole number from 2 to {MAX_BEAMS}, and at least beams={self.beams}"
        check(is_allowed, "candidates", self.candidates, expected)
        check(is_number(self.scale) and self.scale > 0, "scale", self.scale, "a positive number")
        check(is_number(self.weight, 0), "weight", self.weight, "a number from 0 up")
        check(is_whole(self.threshold, 2), "threshold", self.threshold, "a whole number from 2 up")
        check_flags(self, "shared_pool")


class _Line(NamedTuple):
    """What is known of a node that the model has read."""

    outlook: Outlook
    products: NDArray[np.float32]  # for each of its tokens, the product of the scaled attention to it from then on


@dataclass
class _Saved:
    """The search at the start of a step, and what the step decided."""

    live: list[Beam]
    finished: list[Beam]
    products: list[NDArray[np.float32]]  # of each live beam
    votes: list[int]  # by the beams' ranks: each one's most over-trusted token
    chosen: list[Beam]


class _Run:
    """One search. A candidate's look-ahead also gives its next tokens, so the chosen ones are not read again."""

    def __init__(self, settings: Opera, start: Start) -> None:
        self._settings = settings
        self._beams = Beams(settings, start)
        self._lines: dict[TokenNode, _Line] = {}  # of the latest reading
        self._saved: list[_Saved] = []  # by step
        self._bans: dict[int, list[Beam]] = defaultdict(list)  # by step: the choices that rollbacks have undone
        self._rollbacks: Counter[int] = Counter()  # by step

    def search(self) -> Searching:
        beams = self._beams
        trace: list[Iteration] = []
        outlooks = yield NodeReading(beams.nodes, self._settings.candidates)
        self._lines = {beams.nodes[0]: _Line(outlooks[0], np.zeros(0, np.float32))}
        while not beams.done:
            step = beams.step
            products = [self._lines[node].products for node in beams.nodes]
            candidates = yield from self._look_ahead(products)
            penalties = [self._penalties(siblings) for siblings in candidates]
            votes = [_mode([self._most_trusted(beam.node) for beam in siblings]) for siblings in candidates]
            self._saved.append(_Saved(beams.live, list(beams.finished), products, votes, []))

            target = self._rollback_target()
            if target is None:
                beams.advance(self._penalised(candidates, penalties))
            else:
                yield from self._roll_back(target)
            self._saved[-1].chosen = beams.live
            iteration = beams.iteration(step)
            trace.append(iteration._replace(votes=votes, penalties=penalties[0].tolist(), rollback_to=target))
        return beams.best(trace)

    def _look_ahead(self, products: Sequence[NDArray]) -> Generator[NodeReading, list[Outlook], list[list[Beam]]]:
        """Read each live beam's candidates, and return them beam by beam."""
        beams = self._beams
        candidates = beams.continuations([self._lines[node].outlook for node in beams.nodes])
        yield from self._read(candidates, products)
        by_parent: list[list[Beam]] = [[] for _ in beams.live]
        for candidate in candidates:
            by_parent[candidate.parent].append(candidate)
        return by_parent

    def _read(
        self, beams: Sequence[Beam], of_parents: Sequence[NDArray]
    ) -> Generator[NodeReading, list[Outlook], None]:
        outlooks = yield NodeReading([beam.node for beam in beams], self._settings.candidates)
        self._lines = {}
        for beam, outlook in zip(beams, outlooks, strict=True):
            assert outlook.attention is not None
            with np.errstate(over="ignore", invalid="ignore"):
                products = np.float32(self._settings.scale) * outlook.attention.on_generated
                products[:-1] *= of_parents[beam.parent]
            self._lines[beam.node] = _Line(outlook, np.nan_to_num(products))

    def _trust(self, node: TokenNode) -> NDArray[np.float16]:
        """In each token of a line. The rounding is part of the method: it makes a vote for token 0 mean "none"."""
        return _as_half(PRODUCT_UNIT * self._lines[node].products)

    def _most_trusted(self, node: TokenNode) -> int:
        return int(self._trust(node).argmax())

    def _penalties(self, siblings: Sequence[Beam]) -> NDArray[np.float64]:
        penalties = []
        for beam in siblings:
            attention = self._lines[beam.node].outlook.attention
            assert attention is not None
            penalties.append(-attention.on_image if beam.node.length <= WARM_UP else self._trust(beam.node).max())
        return np.array(penalties, dtype=np.float64)

    def _penalised(self, candidates: Sequence[Sequence[Beam]], penalties: Sequence[NDArray]) -> list[Beam]:
        """The softmax spans a beam's candidates only, so only the differences between their penalties matter."""
        continuations = []
        for parent, siblings, penalty in zip(self._beams.live, candidates, penalties, strict=True):
            weighted = self._settings.weight * penalty
            if parent.node.length >= WARM_UP:
                weighted = _as_half(weighted)
            logits = np.array([beam.node.log_prob for beam in siblings]) - weighted
            scores = parent.score + logits - np.logaddexp.reduce(logits)
            continuations += [beam._replace(score=score) for beam, score in zip(siblings, scores.tolist(), strict=True)]
        return continuations

    def _rollback_target(self) -> int | None:
        """The step to choose again, if all beams have long over-trusted one token and that step has tries left."""
        votes = self._saved[-1].votes
        trusted = _mode(votes)
        if trusted < WARM_UP:
            return None
        counts: Counter[int] = Counter()  # by rank, not by ancestry, as in the authors' code
        for saved in self._saved:
            counts.update(rank for rank, vote in enumerate(saved.votes) if vote == trusted)
        if any(counts[rank] <= self._settings.threshold for rank in range(len(votes))):
            return None
        for target in (trusted + 1, trusted):
            if self._rollbacks[target] < self._settings.candidates:
                return target
        return None

    def _roll_back(self, step: int) -> Generator[NodeReading, list[Outlook], None]:
        """Choose again at an earlier step, as plain beam search would, but nothing that was chosen there before."""
        beams = self._beams
        del self._saved[step + 1 :]
        saved = self._saved[step]
        beams.live = saved.live
        beams.finished = saved.finished if self._settings.shared_pool else list(saved.finished)
        self._rollbacks[step] += 1
        self._bans[step] += saved.chosen
        self._bans[step + 1] = []

        banned = {}
        for rank, node in enumerate(beams.nodes):
            banned[node] = [beam.node.token for beam in self._bans[step] if beam.parent == rank]
        outlooks = yield NodeReading(beams.nodes, beams.candidates_needed, banned)
        beams.advance(beams.continuations(outlooks))
        if not beams.done:
            yield from self._read(beams.live, saved.products)


def _mode(values: Sequence[int]) -> int:
    """The smallest of the most frequent."""
    return int(np.bincount(values).argmax())


def _as_half(values: NDArray) -> NDArray[np.float16]:
    return np.minimum(values, HALF_MAX).astype(np.float16)
