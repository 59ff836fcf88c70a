"""Beam search, as in transformers 5. With `count_prompt` it is that of transformers 4.29, which most papers ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foveate.engine.searches import Iteration, NodeReading, Outlook, Search, Searching, SearchResult, Start, TokenNode
from foveate.errors import check, is_number, is_whole

MAX_BEAMS = 64
MAX_LENGTH_PENALTY = 10


class Beam(NamedTuple):
    node: TokenNode
    score: float
    parent: int = 0  # the rank of the beam that it continues


@dataclass(frozen=True)
class BeamSearch(Search):
    beams: int = 5
    length_penalty: float = 1.0  # a finished beam's score is divided by its length to this power
    count_prompt: bool = False  # whether that length counts the prompt and leaves out the EOS

    def __post_init__(self) -> None:
        is_allowed = is_whole(self.beams, 1) and self.beams <= MAX_BEAMS
        check(is_allowed, "beams", self.beams, f"a whole number from 1 to {MAX_BEAMS}")
        limit = MAX_LENGTH_PENALTY
        is_allowed = is_number(self.length_penalty, -limit, limit)
        check(is_allowed, "length_penalty", self.length_penalty, f"a number from {-limit} to {limit}")
        check(isinstance(self.count_prompt, bool), "count_prompt", self.count_prompt, "true or false")

    @property
    def width(self) -> int:
        return self.beams

    def run(self, start: Start) -> Searching:
        beams = Beams(self, start)
        trace = []
        while not beams.done:
            step = beams.step
            outlooks = yield NodeReading(beams.nodes, beams.candidates_needed)
            beams.advance(beams.continuations(outlooks))
            trace.append(beams.iteration(step))
        return beams.best(trace)


class Beams:
    """The live beams of a search and its best finished ones, each list with the best first."""

    def __init__(self, settings: BeamSearch, start: Start) -> None:
        self._settings = settings
        self._start = start
        self.live = [Beam(start.root, 0.0)]
        self.finished: list[Beam] = []  # their scores are after the length penalty
        self.done = False
        self.candidates_needed = settings.beams + len(start.eos_ids)  # enough even if one beam has all the best

    @property
    def step(self) -> int:
        """How many tokens each live beam has."""
        return self.live[0].node.length

    @property
    def nodes(self) -> list[TokenNode]:
        return [beam.node for beam in self.live]

    def continuations(self, outlooks: Sequence[Outlook]) -> list[Beam]:
        continuations = []
        for rank, (beam, outlook) in enumerate(zip(self.live, outlooks, strict=True)):
            for token, log_prob in zip(outlook.tokens, outlook.log_probs, strict=True):
                continuations.append(Beam(beam.node.child(token, log_prob), beam.score + log_prob, rank))
        return continuations

    def advance(self, continuations: Sequence[Beam]) -> None:
        """Go on with the best continuations. One that ends with an EOS counts only if it is among the very best."""
        width = self._settings.beams
        ranked = sorted(continuations, key=_score, reverse=True)
        self.live = [beam for beam in ranked if not self._has_ended(beam)][:width]
        self._finish([beam for beam in ranked[:width] if self._has_ended(beam)])

        if not self.live or not self._may_improve(ranked[0]):
            self.done = True
        elif self.step == self._start.max_new_tokens:
            self._finish(self.live)
            self.done = True

    def iteration(self, step: int) -> Iteration:
        parents = [beam.parent for beam in self.live]
        return Iteration(step, parents, [node.token for node in self.nodes], [beam.score for beam in self.live])

    def best(self, trace: list[Iteration]) -> SearchResult:
        return SearchResult(self.finished[0].node, self.finished[0].score, trace)

    def _has_ended(self, beam: Beam) -> bool:
        return beam.node.token in self._start.eos_ids

    def _finish(self, beams: Sequence[Beam]) -> None:
        for beam in beams:
            length = beam.node.length
            if self._settings.count_prompt and self._has_ended(beam):
                length -= 1
            self.finished.append(beam._replace(score=self._penalised(beam.score, length)))
        self.finished.sort(key=_score, reverse=True)
        del self.finished[self._settings.beams :]

    def _may_improve(self, best_continuation: Beam) -> bool:
        """transformers' guess. The old version goes by the step's best score even if that beam has ended."""
        if len(self.finished) < self._settings.beams:
            return True
        leader = best_continuation if self._settings.count_prompt else self.live[0]
        return self._penalised(leader.score, self.step) > self.finished[-1].score

    def _penalised(self, score: float, length: int) -> float:
        if self._settings.count_prompt:
            length += self._start.prompt_length
        return score / length**self._settings.length_penalty


def _score(beam: Beam) -> float:
    return beam.score
