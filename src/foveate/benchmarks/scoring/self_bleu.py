"""Self-BLEU within a caption: how much each sentence repeats the others."""

from statistics import fmean

from foveate.benchmarks.scoring.english import english


def self_bleu(caption: str) -> float | None:
    """The mean BLEU-4 of each sentence against all the others. None if there are fewer than two."""
    from nltk import sent_tokenize
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    words = english().words
    sentences = [tuple(words(sentence)) for sentence in sent_tokenize(caption)]
    if len(sentences) < 2:
        return None
    # BLEU is the same however often a reference occurs, so a caption that loops costs only its distinct sentences.
    scores = {}
    for number, sentence in enumerate(sentences):
        if sentence not in scores:
            others = set(sentences[:number] + sentences[number + 1 :])
            scores[sentence] = sentence_bleu(others, sentence, smoothing_function=SmoothingFunction().method1)
    return fmean(scores[sentence] for sentence in sentences)
