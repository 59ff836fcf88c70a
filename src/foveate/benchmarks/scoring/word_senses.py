"""The mended CHAIR rule: a word counts only where it is a noun that names the object."""

import re

from foveate.benchmarks.scoring.english import english

ARTICLES = ("a", "an", "the", "one", "another", "this", "its", "'s")
# These patterns search a word's context, in which the word has brackets: "at a [train] station ."
DENIED = re.compile(
    r"\b(?:no|nor|without|(?:not|n't) \w+ any|(?:is|are) (?:not|n't))"
    r"(?:(?: (?:an?|any|other|visible|(?:\w+ , )*\w+ (?:, )?or))* \[|(?: \w+ ,)+ \[[\w ]+\](?: , \w+)*(?: ,)? or )"
)
OTHER_THING = re.compile(
    r"(?:train|cable|engine|front) \[car|toilet \[bowl|(?:truck|flower) \[bed|(?:'s|car|passenger) \[seat|\[bow\]"
    r"|(?:stuffed|toy) \[(?!teddy)|tv\] remote|table\] setting|(?:driver|child)\] 's (?:seat|\w*room)"
)
FRUIT = re.compile(r"(?:apple|banana)s? (?:, |and )+\[|\] (?:slice|hal[fv]|wedge|sit|lies|lying|rest[si]|visible|near)")
COLOUR_PAIR = re.compile(r"\](?: ,)? (?:and |or )?(?:white|black|red|yellow|green|blue|brown|gr[ae]y|pink|purple)\b")
# A "pizza slice" is pizza, and a "bear cub" is a bear, but a "pizza box" is no pizza.
PARTS = re.compile("car|control|cub|engine|face|flock|floret|half|head|herd|pie|piece|screen|set|slice|top|tower")

Tagged = tuple[str, str]  # a word as written, and its part of speech


def names_object(entry: str, before: list[Tagged], word: Tagged, after: list[Tagged]) -> bool:
    """Whether a word that was matched to the vocabulary's `entry` means that object, where it stands."""
    written, tag = word
    previous = before[-1][0] if before else ""
    context = " ".join(each for each, _ in (*before, (f"[{entry}]", tag), *after))
    is_participle = written != entry and written.endswith(("ed", "ing"))
    is_verb = tag.startswith("VB") and previous not in ("and", ",", *ARTICLES)  # the tagger errs on lists of nouns
    if is_participle or is_verb or DENIED.search(context) or OTHER_THING.search(context):
        return False
    determiner = next((each for each, its_tag in reversed(before) if its_tag not in ("JJ", "VBN", "NN")), "a")
    if written == "orange":
        describes = re.match("NN|JJ|VB[DGN] NN", " ".join(its_tag for _, its_tag in after))  # "an orange striped tie"
        is_colour = describes or COLOUR_PAIR.search(context) or determiner not in ARTICLES
        return not is_colour or bool(FRUIT.search(context))
    return written != entry or not after or not _heads_a_compound(after, determiner)


def _heads_a_compound(after: list[Tagged], determiner: str) -> bool:
    """As "station" does after "train". The tagger takes many other words for nouns, so the dictionary must agree."""
    (word, tag), language = after[0], english()
    if not tag.startswith("NN") or word.endswith("ing") or PARTS.fullmatch(language.lemma(word, "n")):
        return False
    beside_article = determiner in ARTICLES or (len(after) > 1 and after[1][0] in ARTICLES)
    is_verb = beside_article and word.endswith("s") and language.can_be(word, "v")  # "a dog naps", "cat sniffs a"
    return language.can_be(word, "n") and not language.can_be(word, "a") and not is_verb
