"""ZoomEye (Shen et al., 2024): search a tree of the image's parts, led by the model's answers to yes-no questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL.Image import Image

from foveate import Answer, Method, Plan, Question, check_flags, check_number
from foveate.errors import check
from foveate.methods.zoomeye_cues import ask_for_cues
from foveate.methods.zoomeye_views import Node, bounding_box, build_tree, padded, shown_regions, view_of

# The three questions are the released code's, to the letter.
EXISTENCE = "Is there a {} in the image? Answer Yes or No."
LATENT = (
    "According to your common sense knowledge and the content of the image, is it possible to find a {} in the image? "
    "Answer Yes or No and tell the reason."
)
ANSWERING = (
    "Question: {}\nCould you answer the question based on the the available visual information? Answer Yes or No."
)
APPEARANCE = "What is the appearance of the {}?"  # stands in for the question when there are several cues

DEPTH_FOR_ALL = 2  # a cue such as "all cups" is looked for in every node down to here
THRESHOLD_FOR_ALL = 0.6


@dataclass(frozen=True)
class ZoomEye(Method):
    threshold: float = 0.6  # the confidence, from -1 to 1, at which a node is enough to answer from
    size: int = 336  # the side of the model's input; smaller nodes are not split
    with_original: bool = False  # answer from the image and the view, not from the view alone
    cues: tuple[str, ...] | None = None  # what to look for; None asks the model

    def __call__(self, question: Question) -> Plan[Answer]:
        image = question.image
        cues = list(self.cues) if self.cues is not None else (yield from ask_for_cues(question))
        search = ZoomSearch(replace(question, more_images=()), self.size, self.threshold)
        nodes: list[Node] = []
        for cue in cues:
            if cue.startswith("all "):
                nodes += yield from search.find_all(cue.removeprefix("all ").removesuffix("s"))
            else:
                nodes += yield from search.find_one(cue, is_only_cue=len(cues) == 1)

        regions = shown_regions(image, nodes, self.size)
        inactive = None
        if not cues:
            inactive = "the model named nothing to look for"
        elif regions == [(0, 0, *image.size)]:
            inactive = "the search ended on the whole image"
        extra = {
            "cues": cues,
            "boxes": [list(node.box) for node in nodes],
            "shown_regions": [list(region) for region in regions],
            "passes": search.passes,
        }
        images = self._images(question, nodes, has_zoomed=inactive is None)
        return (yield from question.answer(*images, box=bounding_box(regions), inactive=inactive, extra=extra))

    def _images(self, question: Question, nodes: Sequence[Node], has_zoomed: bool) -> list[Image]:
        """Without a zoom, the image is padded only if the baseline's is, or padding would pass for a gain."""
        if not has_zoomed and (self.with_original or question.style.fit != "pad"):
            return [question.image]
        view = padded(view_of(question.image, nodes, self.size))
        return [question.image, view] if self.with_original else [view]

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold, -1, 1)
        check_number("size", self.size, 28, 4096, whole=True)
        check_flags(self, "with_original")
        if self.cues is not None:
            is_sound = isinstance(self.cues, list | tuple) and all(isinstance(cue, str) for cue in self.cues)
            check(is_sound, "cues", self.cues, "a list of things to look for, such as [cup,spoon]")
            object.__setattr__(self, "cues", tuple(self.cues))


class ZoomSearch:
    """The searches for one question's cues."""

    def __init__(self, question: Question, size: int, threshold: float) -> None:
        self._question = question
        self._size = size
        self._threshold = threshold
        self._root = build_tree((0, 0, *question.image.size), size)
        self._depth = self._root.height
        self.passes = 0

    def find_one(self, cue: str, is_only_cue: bool) -> Plan[list[Node]]:
        """Best-first search. Returns the deepest node that is enough to answer from, if there is one."""
        asked = ANSWERING.format(self._question.wording if is_only_cue else APPEARANCE.format(cue))
        threshold = self._threshold
        max_visits = 3 * self._depth
        relaxations = 0
        queue = {self._root: 0.0}  # with each node's priority
        visited: dict[Node, float] = {}  # with each node's confidence that it is enough
        accepted: list[Node] = []
        has_seen_leaf = False
        while queue:
            node = max(queue, key=queue.__getitem__)
            del queue[node]
            if node is self._root and not is_only_cue:
                visited[node] = -1.0
            else:
                (visited[node],) = yield from self._confidences([node], [asked])

            if visited[node] >= threshold:
                accepted.append(node)
                if is_only_cue or has_seen_leaf:
                    break
            elif len(visited) >= max_visits:
                relaxations += 1
                threshold -= 0.1 if relaxations < 3 else 0.2
                max_visits += 2
                best = max(visited, key=visited.__getitem__)
                if visited[best] >= threshold:
                    accepted.append(best)
                if accepted or threshold < 0:
                    break

            if node.children:
                queue |= yield from self._priorities(node.children, cue)
            elif accepted:
                break
            else:
                has_seen_leaf = True
        return [max(accepted, key=lambda node: node.depth)] if accepted else []

    def find_all(self, cue: str) -> Plan[list[Node]]:
        """The nodes that show the cue, and do so at least as surely as any of their parts."""
        nodes = self._root.bottom_up(DEPTH_FOR_ALL)
        confidences = yield from self._confidences(nodes, [EXISTENCE.format(cue)])
        existence = dict(zip(nodes, confidences, strict=True))
        found = []
        for node in nodes:
            surest = max(existence[part] for part in node.bottom_up(DEPTH_FOR_ALL))
            if existence[node] >= max(surest, THRESHOLD_FOR_ALL):
                found.append(node)
        return found

    def _priorities(self, nodes: Sequence[Node], cue: str) -> Plan[dict[Node, float]]:
        """Near the root, where the cue is too small to see, it counts more whether it could be there."""
        confidences = yield from self._confidences(nodes, [EXISTENCE.format(cue), LATENT.format(cue)])
        priorities = {}
        for node, existence, latent in zip(nodes, confidences[0::2], confidences[1::2], strict=True):
            weight = 0.2 + 0.8 * (node.depth / self._depth) ** 2
            priorities[node] = weight * existence + (1 - weight) * latent
        return priorities

    def _confidences(self, nodes: Sequence[Node], texts: Sequence[str]) -> Plan[list[float]]:
        """P(Yes) − P(No), between those two replies, for each text on each node in turn."""
        passes = []
        for node in nodes:
            view = padded(view_of(self._question.image, [node], self._size))
            passes += [self._question.look(text, steps=1, images=[view], track=("Yes", "No")) for text in texts]
        self.passes += len(passes)
        results = yield passes
        return [math.tanh((yes - no) / 2) for yes, no in (result.logits[0] for result in results)]
