"""ZoomEye's first step: the model names what to look for. The examples that teach it are ours."""

import re
from dataclasses import replace

from foveate import Plan, Question

REQUEST = "Question: {}\nWhich objects must you see to answer it?"
LEAD_IN = "I need to see:"
EXAMPLES = {
    "What colour is the kite?": "kite",
    "Is the bicycle to the left or to the right of the red door?": "bicycle and red door",
    "How many swans are on the lake?": "all swans",
    "What is written on the van behind the bus?": "van behind the bus",
    "Which is nearest, the lamp, the sofa or the piano?": "lamp, sofa and piano",
    "What is the woman with the straw hat holding?": "woman with the straw hat",
}
MAX_TOKENS = 256
MAX_CUES = 8  # each costs a whole search, and a model that loops would list dozens
PRONOUN = re.compile(r"\b(i|me|my|you|your|he|him|his|she|her|hers|it|its|we|us|our|they|them|their|theirs)\b")


def ask_for_cues(question: Question) -> Plan[list[str]]:
    history = [(REQUEST.format(example), f"{LEAD_IN} {cues}.") for example, cues in EXAMPLES.items()]
    chat = replace(question.direct_style, template=None)
    request = question.look(REQUEST.format(question.wording), steps=MAX_TOKENS, images=[], style=chat, history=history)
    (reply,) = yield [request]
    return read_cues(reply.text)


def read_cues(reply: str) -> list[str]:
    listed = reply.partition(LEAD_IN)[2].strip().partition("\n")[0].removesuffix(".")
    cues = [cue.strip() for cue in re.split(r",? and |, ", listed)]
    searchable = [cue for cue in cues if cue and not PRONOUN.search(cue.lower())]
    return list(dict.fromkeys(searchable))[:MAX_CUES]
