"""Finds the reply in what a tool saved, and the final answer in a reply. The `standard` scorer reads only these."""

import re
from functools import lru_cache

from foveate.benchmarks.scoring.vqa import CACHED

# The instructions that tools append to a question.
BRIEF_ANSWER = (
    r"answer the question (?:using|with) a single word or phrase\.?"
    r"|answer with the option['’]s letter from the given choices directly\.?"
)
ANSWER_YES_OR_NO = r"(?:please )?answer (?:with )?yes or no\.?|please answer this question with one word\.?"

ASSISTANT_TURN = re.compile(
    r"""
    (?-i:ASSISTANT:)
    | (?:^|[.?!>\#。？])[ \t]* assistant:
    | (?:^|<\|im_start\|>|<start_of_turn>|(?<=[.?!。？])) assistant\r?\n
    | (?:\n|<start_of_turn>) model\r?\n
    | <[|｜]assistant[|｜]>:? | assistant<\|end_header_id\|> | \[/inst\]
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
USER_TURN = re.compile(r"(?-i:USER:)|^[ #]*(?:user|human)(?::|\r?\n)", re.IGNORECASE | re.MULTILINE)
FURTHER_QUESTION = re.compile(r"\nquestion: *(.*)", re.IGNORECASE)
BEFORE_QUESTION = re.compile(r"(?:\s|<\w+>|question:|user:)*", re.IGNORECASE)
INSTRUCTIONS = re.compile(rf"(?:\s*(?:{BRIEF_ANSWER}|{ANSWER_YES_OR_NO}|(?:short )?answer:))*", re.IGNORECASE)
LISTED_OPTIONS = re.compile(r"\s*\(?A[.)] .*\s+\(?B[.)] .*(?:\s+\(?[C-Z][.)] .*)*", re.IGNORECASE)
THINKING_START = re.compile(r"<(?:think|thinking|reasoning)>|◁think▷|\[think\]", re.IGNORECASE)
THINKING_END = re.compile(r"</(?:think|thinking|reasoning)>|◁/think▷|\[/think\]", re.IGNORECASE)
PADDING = re.compile(r"(?:\s*(?:<s>|<bos>|<pad>|<unk>))*", re.IGNORECASE)
END_TOKEN = re.compile(
    r"</s>|\#{3}\s*\Z|<(?:eos|pad|unk|end_of_\w+)>|<[|｜](?:im_end|eot_id|end|end.?of.?(?:text|sentence|turn))[|｜]>",
    re.IGNORECASE,
)
PLAIN_WORDS = re.compile(r"[\w .,'-]*")
LONGEST_BRIEF_REPLY = 5  # words

ANSWER_TAG = re.compile(
    r"(?:<answer>|<conclusion>|<\|begin_of_box\|>)(.*?)(?:</answer>|</conclusion>|<\|end_of_box\|>|\Z)",
    re.IGNORECASE | re.DOTALL,
)
BOXED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}", re.IGNORECASE)
LATEX_TEXT = re.compile(r"\\(?:text|math)\w*\{([^{}]*)\}", re.IGNORECASE)
ANSWER_LABEL = re.compile(
    r"""(?:\banswer[*"]*\s*:|^[#* ]*(?:final )?answer\**\r?$|答案\**[:：])[\s*]*(?=(\S.*))""",
    re.IGNORECASE | re.MULTILINE,
)
ANSWER_PHRASE = re.compile(r"(?:\banswer (?:is|would be)\b|答案[是为])[\s*:：]*(?=\S)", re.IGNORECASE)

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
# Words that open a conclusion or a correction, which outranks whatever was said before it.
CONCLUDING = re.compile(
    r"(?:\W*(?:so|therefore|thus|hence|overall|finally|actually|wait|however|but|in (?:conclusion|summary|short)"
    r"|(?:up)?on (?:a )?(?:closer|second) \w+|looking (?:again|closer|more closely))\b)+\W*",
    re.IGNORECASE,
)
# Words that open a new step within a sentence, to which an earlier "if" or "maybe" no longer applies.
NEXT_STEP = re.compile(r"\b(?:so|therefore|thus|hence|but|yet|wait|actually)\b|, and\b|;", re.IGNORECASE)
# Words after which "the answer is yes" is not the reply's own answer.
SUPPOSING = re.compile(
    r"\b(?:if|unless|whether|maybe|perhaps|possibly|otherwise)\b|(?:not|n['’]t) (?:think|say|believe|sure)\b",
    re.IGNORECASE,
)
CONDITIONAL_ANSWER = re.compile(r"\S+ (?:only )?(?:if|unless)\b", re.IGNORECASE)
LONGEST_SENTENCE = 300  # characters. A model that repeats itself may never end one
BOLD_LAST_LINE = re.compile(r"(?:\A|\n)\*\*([^*\n]+)\*\*\.?\Z")
# An open answer ends where a reason or a new sentence begins. The full stop in "St. Louis" ends nothing.
OPEN_ANSWER_END = re.compile(r",? (?:because|since)\b|(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr|Mt))[.!?] +(?=[A-Z])|[。\n]")


def reply_span(text: str, question: str = "") -> slice:
    """Where the reply lies: after any echoed prompt and thinking block, and before any end token."""
    start = _end_of_prompt(text, question)
    for thinking in THINKING_END.finditer(text, start):
        start = thinking.end()
    start = _skip(PADDING, text, start)
    # Thinking that was cut off is no reply, and neither is a further turn that the model made up.
    stops = [END_TOKEN.search(text, start), THINKING_START.search(text, start), USER_TURN.search(text, start + 1)]
    stops += [found for found in FURTHER_QUESTION.finditer(text, start + 1) if _find(question, found[1]) < 0]
    return slice(start, min((stop.start() for stop in stops if stop), default=len(text)))


def reply_alone(text: str, question: str = "") -> str:
    if len(text) < len(question) and PLAIN_WORDS.fullmatch(text):  # most replies, and nothing else can be in them
        return text.strip()
    return text[reply_span(text, question)].strip()


def marked_answer(reply: str) -> str | None:
    r"""What the reply marks as its final answer, with `<answer>`, `\boxed{}` or "Answer:"."""
    answer = None
    for pattern in (ANSWER_TAG, BOXED, ANSWER_LABEL):  # each may lie inside the one before
        found = pattern.findall(reply if answer is None else answer)
        if found:
            answer = LATEX_TEXT.sub(r"\1", found[-1]).strip(" \t\r\n*")
    return answer


def after_label(reply: str) -> str:
    """The lines after the last "Answer:", in which a reply may still correct itself."""
    labels = list(ANSWER_LABEL.finditer(reply))
    if not labels or ANSWER_TAG.search(reply) or BOXED.search(reply):
        return ""
    return reply[labels[-1].end(1) :]


def phrased_answer(reply: str) -> str | None:
    """What follows the last "the answer is". Unlike a marked answer, it may be a mere turn of phrase."""
    for phrase in reversed(list(ANSWER_PHRASE.finditer(reply))):
        stated = reply[phrase.end() :].partition("\n")[0]
        if not is_supposed(reply[: phrase.start()]) and not CONDITIONAL_ANSWER.match(stated):
            return stated
    return None


def is_supposed(before: str) -> bool:
    """Whether what follows these words is only supposed, as after "If it were red," or "I don't think"."""
    sentence = SENTENCE_END.split(before[-LONGEST_SENTENCE:])[-1]
    return bool(SUPPOSING.search(NEXT_STEP.split(sentence)[-1]))


@lru_cache(CACHED)
def open_answer(reply: str) -> str:
    """The final stated answer to an open question, or else the whole reply."""
    marked = marked_answer(reply)
    stated = phrased_answer(reply if marked is None else marked) or marked
    if stated is not None:
        return OPEN_ANSWER_END.split(stated.replace("**", ""))[0].strip().removesuffix('"}')
    bold = BOLD_LAST_LINE.search(reply)
    return bold[1] if bold else reply


def asking_line(question: str) -> str:
    """The line that asks, without a hint before it or an instruction after it."""
    lines = question.splitlines() or [""]
    asking = [line for line in lines if line.rstrip().endswith(("?", "？"))]
    return (asking or lines)[-1]


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in SENTENCE_END.split(text) if sentence.strip()]


def _end_of_prompt(text: str, question: str) -> int:
    """0 unless the text opens with the prompt, as the decoded whole output of `generate` does."""
    asked = _find(question, text)
    turn = ASSISTANT_TURN.search(text, asked) if asked >= 0 else None
    if turn:
        return turn.end()
    turn = ASSISTANT_TURN.search(text)
    if turn and not _opens_with_brief_reply(text):
        return turn.end()
    if asked < 0 or not BEFORE_QUESTION.fullmatch(text, 0, asked):
        return 0
    after_options = _skip(LISTED_OPTIONS, text, asked + len(question))
    after_instructions = _skip(INSTRUCTIONS, text, after_options)
    # Without an instruction after them, the options may be the reply's own review of them.
    return after_instructions if after_instructions > after_options else asked + len(question)


def _find(question: str, text: str) -> int:
    if not question or len(question) > len(text):
        return -1
    return text.lower().find(question.lower())


def _opens_with_brief_reply(text: str) -> bool:
    """As in "Yes USER: ...", where the model answers and then makes up a further turn."""
    turn = USER_TURN.search(text)
    if not turn:
        return False
    words = re.findall(r"\w+", re.sub(r"<[^<>]*>", "", text[: turn.start()]))
    return 0 < len(words) <= LONGEST_BRIEF_REPLY and words[0].lower() not in ("system", "you")


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
