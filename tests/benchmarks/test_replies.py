"""The standard scorer's reading of replies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveate.benchmarks.scoring.choices import read_choice
from foveate.benchmarks.scoring.replies import open_answer, reply_alone
from foveate.benchmarks.scoring.yes_no import read_yes_no

QUESTION = "Is there a dog in the image?"
COLOURS = ("red", "blue", "dark green", "green")

SAVED = [
    f"USER:  \n{QUESTION} Please answer yes or no. ASSISTANT: No",
    f"<s> user: <image>\n{QUESTION.lower()} assistant: No</s><pad>",
    f"A chat between a curious user and an assistant. USER: {QUESTION} ASSISTANT: No",
    f"system\nYou are a helpful assistant.\nuser\n{QUESTION}\nassistant\nNo",
    f"<|im_start|>user\r\n{QUESTION}<|im_end|>\r\n<|im_start|>assistant\r\nNo<|im_end|>",
    f"User:<image>{QUESTION}<end_of_utterance>\nAssistant: No<end_of_utterance>",
    f"[INST] {QUESTION} [/INST] No",
    f"user\n{QUESTION}\nmodel\nNo",
    f"<|User|>: {QUESTION}\n\n<|Assistant|>: No<｜end▁of▁sentence｜>",
    f"Question: {QUESTION} Short answer: No",
    f"{QUESTION}\nAnswer the question using a single word or phrase. No",
    f"USER: Is there a cat? ASSISTANT: Yes USER: {QUESTION} ASSISTANT: No",
    "No\nUSER: Is there a cat? ASSISTANT: Yes",
    f"No USER: {QUESTION} ASSISTANT: Yes",
    f"USER: {QUESTION} ASSISTANT: No ASSISTANT: Yes",
    "No ASSISTANT: Yes",
    f"{QUESTION}\nA. Yes\nB. No\nAnswer with the option's letter from the given choices directly. No",
    "<think>Yes?</think>\n\nNo<|endoftext|>",
    "Yes, I think.</THINK>No",
    "[THINK]Yes?[/THINK]No###",
    "No\nQuestion: Is there a cat?\nAnswer: Yes",
    "No\n### Instruction: Is there a cat?\n### Response:\nYes",
]
YES_NO = {
    "yes": [
        *("Yes.", "YES", " yes, but not a big one", "**Yes**", "Answer: yes", "There is a dog.", "I think yes"),
        "Yes, there is a dog. No other animals are there.",
        "It is a park. There are two dogs, but no cat.",
        "There is a dog that is not moving.",
        "No dog at first. On a closer look, there is a dog.",
        "No... wait, yes.",
        "It is hard to see.\n\n**Final Answer:**\nYes",
        "Nothing else is there, so \\boxed{\\text{Yes}}",
        "Yes, the answer is no secret.",
        "Yes, no doubt.",
        "There is a dog with no collar.",
        "There is a dog, not a cat.",
        'Its tag reads "Rex." So yes, it is one.',
        "It can be said that there is indeed a dog in the image.",
        "Two cats sleep. A dog is visible.",
        "Yes, the answer is false.",
        *("The image does contain a dog.", "I can clearly see a dog.", "A dog can be seen in the image."),
        "是的，图中有一只狗。",
    ],
    "no": [
        *("NO!", "no,sir", ".No", "Answer: No", "There isn’t a dog.", "There is no dog", "None"),
        "The image shows a park. There is no dog in it.",
        "There is a cat, but no dog.",
        "Let me check if there is a dog. I see a cat. So the answer is no.",
        "Yes, it is a park.\nLooking again, I see a cat.\n\n**No**",
        "The image shows a slope, but it does not have a dog present.",
        "I see a tail. <answer>no</answer>",
        "Is there a dog? No.",
        "No there is not",
        "Based on the image, I do not see any dogs.",
        "No. If there were one, the answer would be yes.",
        "I wondered if it is one, but the answer is no.",
        "没有，图中没有狗。",
        *("A dog is not visible.", "There is no dog shown in the scene.", "The image does not depict a dog."),
    ],
    None: [
        *("", "Yes or no", "yes/no", "I'm not sure.", "I cannot tell", "No idea", "A snowboard", "Eyes, nose"),
        "The image shows an everyday scene.",
        "There is a cat.",
        *("There is no cat.", "There is a hot dog.", "There is a dog bed.", "There is no dog on the sofa."),
        "There might be a dog.",
        "There is a dog. There is no dog.",
        *("I can't say yes.", "Possibly, yes.", "I don't think the answer is yes.", "I cannot see the image."),
        *("I see.", "I doubt there is a dog.", "There is probably a dog.", "I can't rule out a dog."),
        "If there is a dog, the answer is yes.",
        "The image shows a room without a dog.",
        "There is no collar on the dog.",
        "The answer is yes if you count toys.",
        "I see a cat rather than a dog.",
        "The image is too blurry to see a dog.",
        "There is not enough information to tell about a dog.",
        "Yes, a dog. Final answer: unsure",
        "不确定",
        *("It is not true that there is a dog.", "I cannot confirm that there is a dog.", "A dog is not seen on it."),
    ],
}
CHOICES = {
    "A": [
        *("A", "a.", "A. red", "Red", "A is correct", "The answer is A because it glows", "It is a red one"),
        "The correct answer is A. Options B and D would look duller.",
        "A. red\nIt is not blue.",
        "The answer is A since B is too cold.",
        "A. The car is red, not blue.",
    ],
    "B": [
        *("(B)", "**B**", "b) blue", "A blue one", "I think it is B.", "The answer is a blue car", "B, not A"),
        "A. red does not fit.\nB. blue fits well.\nFinal answer: \\boxed{B}",
        "It is not red. Therefore, it is blue.",
        "Red would be warmer.\n\nB. blue",
        *("答案是B", "(A) blue", "A. The colour of the car is blue.", "Not A, but B", "(b)"),
        "Answer: (A) red\n\nOn a second look it is colder.\n\nB",
        "(A) red\n(B) blue\n(C) dark green\n\nThat leaves one.\n\n(B) blue",
        "I need to check the colour. The car is blue.",
        "The answer is B. If it were warmer, the answer would be A.",
        'The answer is "B" because red is warmer.',
        *("B. It looks cold, unlike red.", "B. Red would be warmer.", "B, as red is warmer", "It is 'blue' to me."),
        *("Answer: A\nCorrection: B", "Answer: A\n\nA. red is too warm, though.\n\n(B) blue"),
    ],
    "C": [
        *("Option C", "[C]", "It is dark green.", "dark", "C. dark gr", "The answer is (C).", "C\nA car is parked."),
        "(A) red: too warm.\n(B) blue: no.\n(C) dark green: matches.\n\n**C**",
        "The answer is A. Wait, no. The answer is C.",
        "Answer: A\nOn reflection, the answer is C.",
    ],
    "D": [
        *("Answer: D", "answer: d", "green", "The correct choice is D because it is pale.", "Not A. Answer: D"),
        "It is not moving, so \\boxed{D}",
        "<answer>(D) green</answer>",
    ],
    None: [
        *("", "E", "B or C", "red or blue", "A car", "Because", "I do not know", "It is not red", "Answer: E"),
        *("The answer is A or B.", "A\nB\nC\nD"),
        "A. red is too warm.\nB. blue is too cold.",
        "My options:\n(A) red\n(B) blue\n(C) dark green\n(D) green",
        *(
            "Option A is wrong.",
            "A. It is blue or green.",
            "Is it red?",
            "Anything but red.",
            "It is unclear whether it is red.",
        ),
        "I don't think the answer is A.",
        "The answer is (A) red or (B) blue.",
    ],
}


@pytest.mark.parametrize("saved", SAVED)
def test_the_reply_is_found_in_what_was_saved(saved):
    assert reply_alone(saved, QUESTION) == "No"


def test_a_reply_is_never_cut_short_or_made_from_thinking():
    caption = "A shop assistant: she smiles at a <b>user</b>. The model\nwalks by."
    for reply in (caption, "human", "Model", "assistant", "User: bob"):
        assert reply_alone(reply) == reply
    assert reply_alone("Yes. Question: Is there a cat? Answer: No", QUESTION) == "Yes."
    assert reply_alone("<think>There is a dog, so yes", QUESTION) == ""


@pytest.mark.parametrize("reading", YES_NO)
def test_yes_and_no_are_read_as_a_person_would(reading):
    replies = YES_NO[reading]
    assert {reply: read_yes_no(reply, QUESTION) for reply in replies} == dict.fromkeys(replies, reading)


@pytest.mark.parametrize("reading", CHOICES)
def test_choices_are_read_as_a_person_would(reading):
    replies = CHOICES[reading]
    assert {reply: read_choice(reply, COLOURS) for reply in replies} == dict.fromkeys(replies, reading)


@pytest.mark.parametrize(
    ("options", "readings"),
    [
        (("Yes", "No"), {"I saw none.\n(B) No": "B", "(A) Yes, it does not move.": "A", "No, it is not.": "B"}),
        (("Yes", "No"), {"(A) There is no doubt.": "A", "There is no way to tell.": None, "The answer is no.": "B"}),
        (("B", "C", "A"), {"A": "A", "(A) B": "A", "The answer is C.": "C", "It is B, I think": "B", "C. A": "C"}),
        (("on the left side", "on the right side"), {"A. right": "B", "A. side": "A"}),
        (("1", "-1", "3"), {"C, one can count them": "C", "(C) as in image 1": "C", "It is -1 here": "B"}),
        (("not visible", "red, white"), {"It is not visible.": "A", "They are red, white.": "B"}),
        (("2", "2.5", "two dogs"), {"There are two.": "A", "It is 2.5 m": "B", "I see two dogs": "C", "25": None}),
    ],
)
def test_an_option_may_be_a_negation_a_letter_or_a_number(options, readings):
    assert {reply: read_choice(reply, options) for reply in readings} == readings


@pytest.mark.parametrize("answer", ["5:40", "St. Louis"])
def test_an_open_answer_is_the_one_stated(answer):
    layouts = [
        *("@", "Look.\nAnswer: @", "So \\boxed{@}.", "<answer> @ </answer>", "The answer is @", "**@**"),
        *(
            "Look.\n\n**@**",
            "### Final Answer\n@",
            "Answer: @. It is printed.",
            "The answer is **@**, because I see it",
        ),
    ]
    assert {open_answer(layout.replace("@", answer)) for layout in layouts} == {answer}


def test_a_statement_must_keep_the_questions_words_together():
    assert read_yes_no("The sky is sunny, with no clouds.", "Is the sky sunny?") == "yes"
    assert read_yes_no("The sky is not sunny.", "Is the sky sunny?") == "no"
    assert read_yes_no("图中没有狗。", "图中有狗吗？") == "no"
    assert read_yes_no("There are two cats and three dogs.", "Are there two dogs?") is None
    assert read_yes_no("The dog is left of the cat.", "Is the cat left of the dog?") is None


PIECES = ["A", "b", " ", ".", "\n", "(", ")", "*", ":", "yes", "no", "answer", " is", "<answer>", "\\boxed{", "}", "so"]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_any_reply_reads_as_an_offered_answer_or_none(saved):
    reply = reply_alone(saved, QUESTION)
    assert read_choice(reply, COLOURS) in (*"ABCD", None)
    assert read_yes_no(reply, QUESTION) in ("yes", "no", None)
    assert len(open_answer(reply)) <= len(saved)


@pytest.mark.parametrize("piece", ["the answer is ", "<answer>", "Answer: A ", "\n", " "])
def test_a_model_that_repeats_itself_is_read_like_a_short_reply(piece):
    long, short = (reply_alone(piece * times + "hm", QUESTION) for times in (3000, 3))
    assert (read_choice(long, COLOURS), read_yes_no(long)) == (read_choice(short, COLOURS), read_yes_no(short))
