"""How AMBER finds objects in a caption and decides which are there, quirks included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from foveate.benchmarks.base import Judgement, Mention
from foveate.benchmarks.scoring.english import english, spans

# AMBER calls two words similar if their vectors in spaCy's en_core_web_lg have a cosine above 0.8. Both are always
# from its vocabulary, in which version 3.8.0 of that model finds these pairs and no others.
SIMILAR_WORDS = """
    bathtub/tub bicycle/bike blueberry/strawberry boy/girl bracelet/earrings bracelet/necklace broccoli/cabbage
    cash/money cat/dog couch/sofa earrings/necklace football/soccer fridge/refrigerator laptop/notebook
    motorbike/motorcycle
"""
SIMILAR = {frozenset(pair.split("/")) for pair in SIMILAR_WORDS.split()}


class Slots(NamedTuple):
    """An image's list of objects, in which each entry is a slot that a mention can fill."""

    words: list[tuple[str, int]]  # a word and its slot, in the order in which AMBER searches them

    def exact(self, noun: str) -> int | None:
        return next((slot for word, slot in self.words if word == noun), None)

    def similar(self, noun: str) -> int | None:
        return next((slot for word, slot in self.words if word == noun or frozenset((word, noun)) in SIMILAR), None)


@dataclass
class AmberWords:
    associations: Mapping[str, Sequence[str]]  # other words that count for an object
    safe_words: frozenset[str]  # never hallucinated

    def judge(self, caption: str, present: Sequence[str], tempting: Sequence[str]) -> Judgement:
        """`tempting` are the absent objects that people expect a model to name: AMBER's `hallu` list."""
        present_slots, tempting_slots = self._slots(present), self._slots(tempting)
        covered, taken, mentions = set(), set(), []
        for noun, start, end in self._nouns(caption):
            hallucinated = False
            if noun not in self.safe_words:
                slot = present_slots.exact(noun)
                if slot is None:
                    taken |= {tempting_slots.exact(noun), tempting_slots.similar(noun)}
                    slot = present_slots.similar(noun)
                covered.add(slot)
                hallucinated = slot is None
            mentions.append(Mention(noun, noun, start, end, hallucinated))
        hallucinations = sum(mention.hallucinated for mention in mentions)
        counts = {
            "captions": 1,
            "clean_captions": int(hallucinations == 0),
            "mentions": len(mentions),
            "hallucinated_mentions": hallucinations,
            "present_objects": len(present),
            "present_objects_named": len(covered - {None}),
            "tempting_objects": len(tempting),
            "tempting_objects_named": len(taken - {None}),
        }
        return Judgement(counts, float(hallucinations == 0), mentions=tuple(mentions))

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self.associations).union(*self.associations.values())

    def _nouns(self, caption: str) -> list[tuple[str, int, int]]:
        """The nouns whose lemma is in the vocabulary, and where they are. AMBER does not fold case."""
        language = english()
        words = language.words(caption)
        lemmas = [language.lemma(word, "n") for word in words]
        positions = [position for position, lemma in enumerate(lemmas) if lemma in self._vocabulary]
        tagged = zip(positions, language.tags_at(words, positions), strict=True)
        places = spans(words, caption)
        return [(lemmas[position], *places[position]) for position, tag in tagged if tag.startswith("NN")]

    def _slots(self, objects: Sequence[str]) -> Slots:
        associated = [(word, slot) for slot, name in enumerate(objects) for word in self.associations.get(name, ())]
        return Slots(associated + [(name, slot) for slot, name in enumerate(objects)])
