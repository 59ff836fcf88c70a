"""Finds the reply in what a tool saved, and the final answer in a reply. The `standard` scorer reads only these."""

import re
from collections.abc import Callable
from functools import lru_cache

from foveate.benchmarks.scoring.vqa import CACHED
from foveate.thoughts import THOUGHT_START, end_of_thought

# The instructions that tools append to a question.
BRIEF_ANSWER = (
    r"answer the question (?:using|with) a single word or phrase\.?"
    r"|answer with the option['’]s letter from the given choices directly\.?"
)
ANSWER_YES_OR_NO = r"(?:please )?answer (?:with )?yes or no\.?|please answer this question with one word\.?"
INSTRUCTION = f"(?:{BRIEF_ANSWER}|{ANSWER_YES_OR_NO})"

CHAT_OPENING = re.compile(r"(?is)(?:\W|<\|?\w+\|?>)*?(?:(?:system|user|human|assistant|inst)\b|a chat |you are a)")
BEFORE_QUESTION = re.compile(r"(?i)(?:\s|<\w+>|question:|user:)*")
AFTER_QUESTION = re.compile(rf"(?is)(?:.*?{INSTRUCTION})?(?:\s*(?:{INSTRUCTION}|(?:short )?answer:))*")
ASSISTANT_TURN = re.compile(
    r"ASSISTANT:|(?im:(?:^|(?<=[.?!>#。？])) *assistant(?::|\r?\n|<\|end_header_id\|>)"
    r"|(?:\n|<start_of_turn>)model\r?\n|<[|｜]assistant[|｜]>:?|\[/inst\])"
)
USER_TURN = re.compile(
    r"USER:|\[INST\]|(?im:(?:^|###|(?<=[.?!] ))[ #]*(?:(?:user|human)(?::|\r?\n)|(?:question|instruction):))"
)
PADDING = re.compile(r"(?i)(?:\s*<(?:s|bos|pad|unk)>)*\s*")
END_TOKEN = re.compile(r"(?i)</s>|###\s*\Z|<(?:eos|pad|unk|end_of_\w+)>|<[|｜](?:im_|eot|end(?!_of_box))[^<>]*[|｜]>")

ANSWER_MARK = re.compile(
    r"""
    (?:<answer>|<conclusion>|<\|begin_of_box\|>) (?= (?P<tagged>(?s:.*?)) (?:</\w+>|<answer>|<\|end_of_box\|>|\Z) )
    | \\boxed\s*\{ (?P<boxed>(?:[^{}]|\{[^{}]*\})*) \}
    | (?: \b(?:answer|correction)[*"]*\s*: | ^[#*\ ]*(?:final\ )?answer\**\r?$ | 答案\**[:：] )
      [\s*]* (?= (?P<labelled>\S.{0,1000}) )
    | (?: \b(?:answer|(?:correct|best)\ (?:option|choice))\ (?:to\ [^.\n]{1,150}?\ )?(?:is|would\ be)\b | 答案[是为] )
      [\s*:：]* (?!\S+\ (?:if|unless)\b) (?= (?P<phrased>\S.{0,1000}) )
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
LATEX_TEXT = re.compile(r"\\(?:text|math)\w*\{([^{}]*)\}")
SUPPOSING = r"\b(?:if|unless|whether|otherwise|maybe|perhaps|possibly)\b|(?:not|n['’]t) (?:think|say|believe|sure)\b"
DOUBT = re.compile(rf"(?i){SUPPOSING}|\b(?:might|may|could|doubt|unsure|unclear|at first)\b|[?？]")
# A statement ends with its sentence, or at a word after which an earlier "if" no longer applies.
STATEMENT_END = re.compile(
    r"(?i)(?<=[.!?])[\"”]?\s+|(?<=[。！？])|[\n;]|(?<!anything )\b(?:but|so|therefore|however)\b"
)
LONGEST_STATEMENT = 300  # characters. A model that repeats itself may never end one
MOST_MARKS = 10  # that are tried, from the last
BOLD_LAST_LINE = re.compile(r"(?:\A|\n)\*\*([^*\n]+)\*\*\.?\Z")
# An answer ends where a reason or a new sentence begins. The full stop in "St. Louis" ends nothing.
ANSWER_END = re.compile(r",? (?:because|since)\b|(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr|Mt))[.!?] +(?=[A-Z])|[。\n]")


def reply_span(text: str, question: str = "") -> slice:
    """Where the reply lies: after any echoed prompt and thought, and before an end token or a made-up turn."""
    start = next(PADDING.finditer(text, end_of_thought(text, _end_of_prompt(text, question)))).end()
    stops = [mark.search(text, start) for mark in (END_TOKEN, THOUGHT_START)]
    stops += [turn.search(text, start + 1) for turn in (USER_TURN, ASSISTANT_TURN)]
    return slice(start, min((stop.start() for stop in stops if stop), default=len(text)))


def reply_alone(text: str, question: str = "") -> str:
    if text.rstrip(".").isalnum():  # most replies, and nothing else can be in them
        return text
    return text[reply_span(text, question)].strip()


def marked_answer(reply: str, is_answer: Callable[[str], object] = bool) -> str | None:
    """The last answer that the reply marks. "The answer is" may be a turn of phrase, so an answer must follow it."""
    for mark in reversed(list(ANSWER_MARK.finditer(reply))[-MOST_MARKS:]):
        answer = LATEX_TEXT.sub(r"\1", mark[mark.lastindex or 0]).replace("**", "").strip()
        before = STATEMENT_END.split(reply[: mark.start()][-LONGEST_STATEMENT:])[-1]
        if not mark["phrased"] or (is_answer(answer) and not re.search(SUPPOSING, before.lower())):
            return answer
    return None


@lru_cache(CACHED)
def open_answer(reply: str) -> str:
    """The marked answer to an open question, or else a last line in bold, or else the whole reply."""
    marked = marked_answer(reply)
    if marked is not None:
        return ANSWER_END.split(marked)[0].strip().removesuffix('"}')
    bold = BOLD_LAST_LINE.search(reply)
    return bold[1] if bold else reply


def statements(text: str) -> list[str]:
    """The parts of the text that neither ask, doubt nor suppose."""
    return [part for part in STATEMENT_END.split(text) if not DOUBT.search(part)]


def asking_line(question: str) -> str:
    """The line that asks, without a hint before it or an instruction after it."""
    lines = question.splitlines() or [""]
    asking = [line for line in lines if line.rstrip().endswith(("?", "？"))]
    return (asking or lines)[-1]


def _end_of_prompt(text: str, question: str) -> int:
    """0 unless the text opens with a chat or with the question, as the decoded whole output of `generate` does."""
    asked = text.lower().find(question.lower()) if question else -1
    opens_with_question = asked >= 0 and BEFORE_QUESTION.fullmatch(text, 0, asked)
    if not opens_with_question and not CHAT_OPENING.match(text):
        return 0
    turn = ASSISTANT_TURN.search(text, max(asked, 0))
    if turn:
        return turn.end()
    return next(AFTER_QUESTION.finditer(text, asked + len(question))).end() if opens_with_question else 0
