"""What a search is: a generator that asks the model to read lines of tokens, and decides which of them go on.

It runs on the host and knows nothing of keys and values, which `branching` keeps for it.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from foveate.engine.steps import Step


@dataclass(eq=False)
class TokenNode:
    """A line of generated tokens, as its last token and the line before it. The root is the prompt alone."""

    parent: TokenNode | None = field(default=None, repr=False)
    token: int = -1
    log_prob: float = 0.0  # of `token`, after `parent`
    length: int = 0
    seen: Step | None = None  # what the pass watches and tracks; the engine sets it when it reads the node

    def child(self, token: int, log_prob: float) -> TokenNode:
        return TokenNode(self, token, log_prob, self.length + 1)

    def path(self) -> list[TokenNode]:
        """From the root to this node, so that a node's index is its length."""
        nodes = [self]
        while nodes[-1].parent is not None:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


class Start(NamedTuple):
    root: TokenNode
    prompt_length: int  # with each image as one token
    max_new_tokens: int
    eos_ids: frozenset[int]


@dataclass(frozen=True)
class NodeReading:
    """Nodes of one length for the model to read. Children of the last reading cost one step, and others more."""

    nodes: Sequence[TokenNode]
    candidates: int  # how many next tokens to return for each
    banned: Mapping[TokenNode, Sequence[int]] = field(default_factory=dict)  # these get their node's lowest logit


class Attention(NamedTuple):
    """A node's last token as the query in the last attention layer: the maximum over heads, scaled to sum to 1."""

    on_image: float
    on_generated: NDArray  # [node's length]


class Outlook(NamedTuple):
    """What the model says after a node. The likeliest token comes first; none that an edit rules out is there."""

    tokens: list[int]
    log_probs: list[float]
    attention: Attention | None = None  # if the search `needs_attention`


class Iteration(NamedTuple):
    """One choice of beams. The last three fields are OPERA's."""

    step: int
    parents: list[int]  # for each new beam, the rank of the beam that it continues
    tokens: list[int]
    scores: list[float]
    votes: Sequence[int] = ()
    penalties: Sequence[float] = ()  # of the first beam's candidates, before the weight
    rollback_to: int | None = None  # the step that was chosen again instead of `step`


class SearchResult(NamedTuple):
    node: TokenNode
    score: float  # after the length penalty
    trace: list[Iteration]  # those that a rollback has undone included


Searching = Generator[NodeReading, list[Outlook], SearchResult]


class Search:
    """A frozen dataclass of settings. Its first reading is the root alone."""

    needs_attention: ClassVar[bool] = False
    goes_back: ClassVar[bool] = False  # whether it ever reads nodes that are not children of the last reading

    @property
    def width(self) -> int:
        """The most nodes in one reading."""
        raise NotImplementedError

    def run(self, start: Start) -> Searching:
        raise NotImplementedError
