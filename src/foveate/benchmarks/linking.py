"""Which samples belong together, if each has several things that it may share with others."""

from collections.abc import Hashable, Iterable, Sequence


def linked(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """For each item, the first item that shared keys link it to, whether directly or through others."""
    earlier = list(range(len(keys)))  # a forest, whose roots are the first items

    def root(item: int) -> int:
        while earlier[item] != item:
            earlier[item] = earlier[earlier[item]]
            item = earlier[item]
        return item

    first_with: dict[Hashable, int] = {}
    for item, own in enumerate(keys):
        for key in own:
            first, second = sorted((root(item), root(first_with.setdefault(key, item))))
            earlier[second] = first
    return [root(item) for item in range(len(keys))]
