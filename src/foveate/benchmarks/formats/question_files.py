"""The parts of a question in a user's file, under the names and in the forms that other tools give them."""

import ast
import re
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from foveate.benchmarks.base import some
from foveate.benchmarks.formats.entries import JSON, Entry
from foveate.benchmarks.scoring import yes_no
from foveate.benchmarks.scoring.choices import read_choice
from foveate.benchmarks.scoring.replies import BRIEF_ANSWER
from foveate.benchmarks.scoring.vqa import tidy

# The first of these that a file has counts.
IDS = ("id", "question_id", "index")
QUESTIONS = ("question", "text", "query", "prompt")
LABELS = ("label", "gt_answer")  # the right answer, in a file that has none of ANSWERS
BINARY_LABELS = {"1": "yes", "0": "no"}

ANSWERS = re.compile(r"answer(_?\d+)?|answers|objects")
OPTIONS = re.compile(r"(option|choice)_?([a-j]|\d+)|[a-j]|options|choices")

QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
LIST_OF_TEXTS = re.compile(rf"\[\s*(?:(?:{QUOTED})\s*(?:[,;]\s*)?)+\]")  # as Python, NumPy or JSON writes one
# LLaVA marks where the image goes, before or after the text. Within a sentence, "<image>" is the user's own word.
IMAGE_MARK = re.compile(r"\A\s*(?i:<image>)(?! +[a-z])\s*|(?:\n|(?<=[.?!]))\s*(?i:<image>)\s*\Z")
PROTOCOL_INSTRUCTION = re.compile(rf"(?:\s*(?:{BRIEF_ANSWER}))+\s*\Z", re.IGNORECASE)
OPTIONS_HEADING = re.compile(r"\s*\b(?:options|choices):\s*\Z", re.IGNORECASE)
LETTER_MARK = r"(?:\({0}\)|{0}[.):])[ \t]+"


class Parts(NamedTuple):
    question: str
    answers: tuple[str, ...]
    options: tuple[str, ...]  # from columns of their own


def question_parts(entry: Entry) -> Parts:
    """The question without what the protocol adds itself: the image's place and the answer instruction."""
    question, answers = first_of(entry, QUESTIONS), truths(entry)
    if not answers and not any(map(ANSWERS.fullmatch, entry)):
        label = next((key for key in LABELS if key in entry), None)
        answers = tuple(filter(None, values_in(entry, label))) if label else ()
    if not question and "conversations" in entry:
        question, answer = _first_exchange(entry)
        answers = answers or tuple(filter(None, [answer]))
    question = PROTOCOL_INSTRUCTION.sub("", without_image_mark(question))
    return Parts(question, answers, without_letters(_options(entry)))


def verbatim_parts(entry: Entry) -> Parts:
    return Parts(entry.optional("question"), truths(entry), _options(entry))


def first_of(entry: Entry, keys: tuple[str, ...]) -> str:
    return next((entry.optional(key) for key in keys if key in entry), "")


def without_image_mark(question: str) -> str:
    return IMAGE_MARK.sub("", question).strip()


def truths(entry: Entry) -> tuple[str, ...]:
    return tuple(filter(None, _cells(entry, ANSWERS)))


def inline_options(question: str) -> tuple[str, tuple[str, ...]]:
    """A question that lists `(A) cat`, `(B) dog`, as the question alone and its options."""
    marks: list[re.Match[str]] = []
    for letter in LETTERS:
        # On one line, only brackets or a preceding mark set "A." apart from the end of a sentence.
        before = r"(?<=\s)" if marks else r"(?:(?<=\n)|(?<=[?:] )|(?<=\s)(?=\())"
        pattern = re.compile(before + LETTER_MARK.format(letter), re.IGNORECASE)
        mark = pattern.search(question, marks[-1].end() if marks else 0)
        if not mark:
            break
        marks.append(mark)
    if len(marks) < 2:
        return question, ()
    ends = [mark.start() for mark in marks[1:]]
    options = [question[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=False)]
    last, _, rest = question[marks[-1].end() :].partition("\n")
    stem = OPTIONS_HEADING.sub("", question[: marks[0].start()])
    return f"{stem.strip()}\n{rest.strip()}".strip(), (*options, last.strip())


def checked_answers(
    answers: tuple[str, ...], task: str, options: tuple[str, ...], match: str, entry: Entry
) -> tuple[str, ...]:
    """A row's right answers in the form that its task needs."""
    if task == "choice":
        if not 2 <= len(options) <= len(LETTERS):
            raise entry.error(f"a choice needs 2 to 26 options, not {len(options)}; in one cell, write `red|blue`")
        return tuple(letter_of(answer, options, entry) for answer in answers)
    if task == "yes_no":
        labels = {yes_no.WORDS.get(tidy(answer)) or BINARY_LABELS.get(tidy(answer), "") for answer in answers}
        if labels not in ({"yes"}, {"no"}, set()):
            raise entry.error(f"the answer must be either yes or no, not {some(answers)}")
        return tuple(labels)
    if match == "vqa" and 0 < len(answers) < 4:
        raise entry.error(f"dataset.match=vqa needs at least 4 answers a question, not {len(answers)}")
    return answers


def letter_of(answer: str, options: tuple[str, ...], entry: Entry) -> str:
    """An answer given as an option's letter, as its text, or as a sentence such as "The answer is B"."""
    if answer in options and answer not in tuple(LETTERS[: len(options)]):  # an offered capital is always a letter
        return LETTERS[options.index(answer)]
    is_plain = tidy(answer) in map(tidy, options) or re.match(r"(?i)the answer is|\(?[a-z](?:[.)]+(?: |$)|$)", answer)
    stated = read_choice(answer, options) if is_plain else None
    if stated is None:
        raise entry.error(f"the answer {answer!r} is neither the letter nor the text of an option ({some(options)})")
    return stated


def _first_exchange(entry: Entry) -> tuple[str, str]:
    """The question and the answer in one of LLaVA's conversations."""
    turns = entry["conversations"]
    if not isinstance(turns, list) or not 1 <= len(turns) <= 2:
        raise entry.error("`conversations` must hold one question and its answer; give each further one its own entry")
    texts = [Entry(turn, entry.where).text("value").strip() for turn in turns]
    return texts[0], "".join(texts[1:])


def _options(entry: Entry) -> tuple[str, ...]:
    cells = _cells(entry, OPTIONS)
    options = tuple(filter(None, cells))
    if not all(cells[: len(options)]):
        raise entry.error("an option before the last is empty, which would shift the letters")
    return options


def without_letters(options: tuple[str, ...]) -> tuple[str, ...]:
    """The protocol letters the options itself."""
    lettered = zip(LETTERS, options, strict=False)
    marks = [re.match(LETTER_MARK.format(letter), option, re.IGNORECASE) for letter, option in lettered]
    unlettered = tuple(mark.string[mark.end() :] for mark in marks if mark)
    return unlettered if len(unlettered) == len(options) else options


def _cells(entry: Entry, columns: re.Pattern[str]) -> list[str]:
    # By length first, so that option_10 follows option_9.
    keys = sorted(filter(columns.fullmatch, entry), key=lambda key: (len(key), key))
    return [value for key in keys for value in values_in(entry, key)]


def values_in(entry: Entry, key: str) -> list[str]:
    """What a field holds. A list of quoted texts is split, and in a field with a plural name so is `red|blue`."""
    values = entry.texts(key)
    if isinstance(entry[key], str):
        text = values[0].strip()
        if LIST_OF_TEXTS.fullmatch(text) and (key.endswith("s") or not OPTIONS.fullmatch(key)):
            values = tuple(_unquoted(quoted, entry) for quoted in re.findall(QUOTED, text))
        elif key.endswith("s"):
            values = _split(text, key, entry)
    return [value.strip() for value in values]


def _unquoted(quoted: str, entry: Entry) -> str:
    try:
        return JSON.decode(quoted) if quoted.startswith('"') and "\\u" in quoted else ast.literal_eval(quoted)
    except (ValueError, SyntaxError) as error:
        raise entry.error(f"cannot read {quoted[:60]} as a quoted text") from error


def _split(text: str, key: str, entry: Entry) -> tuple[str, ...]:
    if not (text.startswith("[") and text.endswith("]")):
        return tuple(text.split("|"))
    try:
        return Entry({key: JSON.decode(text)}, entry.where).texts(key)
    except ValueError as error:
        raise entry.error(f'write the list {text[:60]} as red|blue, or as JSON: ["red", "blue"]') from error
