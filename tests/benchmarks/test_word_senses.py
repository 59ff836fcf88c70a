"""The mended CHAIR rule."""

import pytest

from foveate.benchmarks.scoring.chair_words import ChairVocabulary

CAPTIONS = {
    "A dog naps on shoes whose laces are tied together.": ["dog"],
    "Two men in orange shirts wait at a train station.": ["person"],
    "A bird is seated on a branch, and no cat is near.": ["bird"],
    "A woman is skiing, without a backpack or umbrella.": ["person"],
    "An orange and white cat sniffs an orange, two oranges and a pizza box.": ["cat", "orange", "orange"],
    "A remote control lies on the couch, beside a pizza slice and a stuffed dog.": ["remote", "couch", "pizza"],
    "There is a car visible, and a zebra standing by a teddy bear.": ["car", "zebra", "teddy bear"],
    "A man ties his shoes near a moped.": ["person", "motorcycle"],
    "An orange car passes an orange building and a girl in an orange striped top.": ["car", "person"],
    "Orange slices lie by an apple, banana and orange.": ["orange", "apple", "banana", "orange"],
    "A bear cub sleeps, and another person watches.": ["bear", "person"],
    "The man's dog catches frisbees.": ["person", "dog", "frisbee"],
    "There are no people, cars or buses, and there isn't a cat.": [],
    "A man in the driver's seat holds a TV remote, at the bow of a boat.": ["person", "remote", "boat"],
    "A mother horse stands by her baby.": ["horse"],
    "A baby pets a dog.": ["person", "dog"],
    "": [],
}


@pytest.fixture(scope="module")
def vocabulary(synonyms):
    return ChairVocabulary(synonyms)


@pytest.mark.parametrize("caption", CAPTIONS)
def test_only_nouns_that_name_the_object_count(vocabulary, caption):
    assert [named.category for named in vocabulary.mended(caption, vocabulary.tokens(caption))] == CAPTIONS[caption]
