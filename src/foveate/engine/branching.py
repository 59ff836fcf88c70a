"""Runs searches: ranks their rows' next tokens on the device, and gives each node that they read its KV."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from foveate.engine import sampling
from foveate.engine.clock import own_work
from foveate.engine.generations import Branch, Generation
from foveate.engine.kv import KvPool
from foveate.engine.searches import Attention, Outlook, SearchResult, Start, TokenNode
from foveate.engine.steps import Step
from foveate.errors import as_failure
from foveate.models.runtime.language import to_device


class Tree:
    """A running search. Its generation's branches are the nodes of the next decode step, in the same order."""

    def __init__(self, generation: Generation, eos_ids: frozenset[int]) -> None:
        assert generation.search is not None
        self._generation = generation
        self._eos_ids = eos_ids
        self._goes_back = generation.search.goes_back
        prompt = generation.contexts[0].prompt
        prompt_length = len(prompt.ids) - sum(len(places) - 1 for places in prompt.places)
        self._begun = list(generation.branches[0].steps)  # to the search, a given beginning is part of the prompt
        limit = generation.max_new_tokens - len(self._begun)
        self._searching = generation.search.run(Start(TokenNode(), prompt_length + len(self._begun), limit, eos_ids))
        self.reading = next(self._searching)
        self._nodes = list(self.reading.nodes)  # on the way to an earlier reading, its ancestors
        self._at_root: Branch | None = None  # for a model that cannot take back tokens

    def bans(self) -> dict[Branch, Sequence[int]]:
        pairs = zip(self._nodes, self._generation.branches, strict=True)
        return {branch: self.reading.banned[node] for node, branch in pairs if node in self.reading.banned}

    def advance(self, pool: KvPool, steps: Sequence[Step], outlooks: Sequence[Outlook]) -> None:
        """Take what a decode step has found for each branch, and set up the branches of the next."""
        outlooks = [self._completed(outlook, step) for outlook, step in zip(outlooks, steps, strict=True)]
        for node, step in zip(self._nodes, steps, strict=True):
            node.seen = replace(step, peak_attention=None)
        length = self._nodes[0].length
        if length == 0 and self._goes_back and pool.state_pages:
            self._at_root = self._generation.branches[0].fork(pool)

        if length == self.reading.nodes[0].length:
            try:
                self.reading = self._searching.send(outlooks)
            except StopIteration as stop:
                self._finish(stop.value)
                return
            except (Exception, SystemExit) as error:
                self._generation.fail(as_failure(error))
                return
        self._branch_into(self._next_nodes(pool), pool)

    def release(self, pool: KvPool) -> None:
        """Give back the KV that is not in the generation's branches."""
        if self._at_root:
            self._at_root.release(pool)

    def _next_nodes(self, pool: KvPool) -> list[TokenNode]:
        """The reading, or else its next ancestors: KV that was given back is made again by reading its tokens."""
        held = set(self._nodes)
        if all(node.parent in held for node in self.reading.nodes):
            return list(self.reading.nodes)
        paths = [node.path() for node in self.reading.nodes]
        length = self._nodes[0].length
        if not all(length < len(path) - 1 and path[length] in held for path in paths):
            length = self._go_back(paths, pool)
        return list(dict.fromkeys(path[length + 1] for path in paths))

    def _go_back(self, paths: Sequence[list[TokenNode]], pool: KvPool) -> int:
        """Keep one branch only, at a node that comes before the end of every path. Returns that node's length."""
        own_path = self._nodes[0].path()
        if self._at_root:
            length = 0
            branch = self._at_root.fork(pool)
        else:
            length = _last_shared_node([own_path, *(path[:-1] for path in paths)]).length
            branch = self._generation.branches[0].fork(pool)
            branch.cut_back(pool, len(self._begun) + length)
        for other in self._generation.branches:
            other.release(pool)
        self._nodes = [own_path[length]]
        self._generation.branches = [branch]
        return length

    def _branch_into(self, children: list[TokenNode], pool: KvPool) -> None:
        """A node's last child takes over its branch, the others fork it, and a node without children gives it back."""
        held: dict[TokenNode | None, Branch] = dict(zip(self._nodes, self._generation.branches, strict=True))
        unserved = Counter(child.parent for child in children)
        branches = []
        for child in children:
            unserved[child.parent] -= 1
            branch = held[child.parent].fork(pool) if unserved[child.parent] else held.pop(child.parent)
            branch.steps.append(self._step_to(child))
            branches.append(branch)
        for branch in held.values():
            branch.release(pool)
        self._nodes = children
        self._generation.branches = branches

    def _step_to(self, node: TokenNode) -> Step:
        assert node.parent is not None and node.parent.seen is not None
        return replace(node.parent.seen, token=node.token, log_prob=node.log_prob)

    def _completed(self, outlook: Outlook, step: Step) -> Outlook:
        """With the attention, and without the candidates that other searches in the step have asked for."""
        count = self.reading.candidates
        attention = None
        if step.peak_attention is not None:
            context = self._generation.contexts[0]
            row = step.peak_attention / step.peak_attention.sum()
            on_image = float(row[: context.length][context.is_image].sum())
            first = context.length + len(self._begun)
            attention = Attention(on_image, row[first : first + self._nodes[0].length])
        return Outlook(outlook.tokens[:count], outlook.log_probs[:count], attention)

    def _finish(self, found: SearchResult) -> None:
        steps = self._begun + [self._step_to(node) for node in found.node.path()[1:]]
        self._generation.found = found
        self._generation.finish(steps, self._eos_ids)


def _last_shared_node(paths: Sequence[list[TokenNode]]) -> TokenNode:
    shared = [nodes[0] for nodes in zip(*paths, strict=False) if len(set(nodes)) == 1]
    return shared[-1]


class Ranking:
    """The likeliest next tokens of all the searches' rows in one decode step, from one top-k."""

    def __init__(self, branches: Sequence[Branch], scores: Tensor, eos_ids: frozenset[int]) -> None:
        rows = [row for row, branch in enumerate(branches) if branch.searches]
        self._branches = [branches[row] for row in rows]
        self._trees: dict[Generation, Tree] = {}
        for generation in dict.fromkeys(branch.generation for branch in self._branches):
            if not isinstance(generation.tree, Tree):
                generation.tree = Tree(generation, eos_ids)
            self._trees[generation] = generation.tree
        if not rows:
            return
        if len(rows) < len(scores):
            scores = scores[to_device(np.array(rows), scores.device)]
        log_probs = self._with_bans(scores).log_softmax(-1)
        sampling.penalise_repetition(self._branches, log_probs)  # after the softmax, as in transformers' beam search
        count = max(tree.reading.candidates for tree in self._trees.values())
        self._best = log_probs.topk(min(count, log_probs.shape[1]))

    def advance(self, pool: KvPool, steps: dict[Branch, Step]) -> None:
        """Hand each search the outlooks of its branches. This waits for the device."""
        if not self._trees:
            return
        outlooks = {}
        rows = zip(self._branches, self._best.indices.tolist(), self._best.values.tolist(), strict=True)
        for branch, tokens, log_probs in rows:
            possible = len(tokens) - log_probs.count(-math.inf)
            outlooks[branch] = Outlook(tokens[:possible], log_probs[:possible])
        for generation, tree in self._trees.items():
            if not generation.error:
                branches = generation.branches
                with own_work({generation: 1}):
                    tree.advance(pool, [steps[each] for each in branches], [outlooks[each] for each in branches])

    def _with_bans(self, scores: Tensor) -> Tensor:
        bans: dict[Branch, Sequence[int]] = {}
        for tree in self._trees.values():
            bans |= tree.bans()
        places = []
        for row, branch in enumerate(self._branches):
            places += [(row, token) for token in bans.get(branch, ())]
        if not places:
            return scores
        rows, tokens = to_device(np.array(places).T, scores.device)
        lowest = scores[rows].nan_to_num(neginf=math.inf).amin(-1)  # of the tokens that an edit has not ruled out
        return scores.index_put((rows, tokens), lowest.minimum(scores[rows, tokens]))
