"""Made-up answers for the tests of the report's page."""

from report_sweeps import cell

from foveate.benchmarks.base import Judgement, Mention


def saying(method, words, objects=None):
    """A cell whose nth answer names the method and hallucinates the nth word. `objects` says what a word stands for."""
    scored = cell(method, [False] * len(words))
    for number, word in enumerate(words):
        scored.rows[number].record.prediction = f"{word} says {method}"
        mention = Mention(word, (objects or {}).get(word, word), 0, len(word), True)
        judgement = Judgement({"n": 1, "right": 0}, 0, mentions=(mention,))
        scored.rows[number] = scored.rows[number]._replace(judgement=judgement)
    return scored
