"""How far each size may move from a case's own. A range holds only where probes bear it out."""

import random
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from ..limits.sizes import SMALL_SIZE
from .forms import Amount, Form

K = TypeVar("K", bound=Hashable)
Sizes = Mapping[str, int | float]
Finding = Form | Literal["wrong"]
# A call is left out where nothing can be said: the reference refuses it, or there is no room.
Attempt = Callable[[Sizes], Mapping[K, Finding]]

_RANDOM_CORNERS = 2


@dataclass
class General:
    """A call whose sizes may vary."""

    own: Form
    ranges: dict[str, tuple[int | float, int | float]] = field(default_factory=dict)
    places: dict[str, frozenset[int]] = field(default_factory=dict)  # among the form's amounts

    def form_at(self, sizes: Mapping[str, Amount]) -> Form:
        moved = {at: sizes[name] for name in sizes for at in self.places[name]}
        return self.own.with_amounts(
            moved.get(at, each) for at, each in enumerate(self.own.amounts)
        )

    @property
    def form(self) -> Form:
        return self.form_at({name: name for name in self.ranges})


class Explorer(Generic[K]):
    """A model has several calls to follow at once, each under a key."""

    def __init__(self, sizes: Sizes, attempt: Attempt[K], growth: int, seed: int) -> None:
        self._sizes, self._attempt, self._growth = sizes, attempt, growth
        self._seed = seed
        self._tried: dict[tuple[tuple[str, int | float], ...], Mapping[K, Finding]] = {}

    def generalise(self, key: K, own: Form) -> General | None:
        general = General(own)
        for name in self._sizes:
            self._free(key, general, name)
        if len(general.ranges) > 1 and not self._holds_together(key, general):
            return None
        return general if general.ranges else None

    def _free(self, key: K, general: General, name: str) -> None:
        size, own = self._sizes[name], general.own
        below, above = self._values_around(name)
        found = {each: self._finding(key, {name: each}) for each in (*below[:1], *above[:1])}
        if not (moved := next((each for each in found.values() if isinstance(each, Form)), None)):
            return
        pairs = enumerate(zip(own.amounts, moved.amounts, strict=False))
        places = general.places[name] = frozenset(at for at, (old, new) in pairs if old != new)
        if min(places, default=own.argument_amounts) >= own.argument_amounts:
            return  # no argument shows it

        def reach(values: list[int | float]) -> int | float | None:
            """None after a failure. Only a length of 1 may fail alone, as compilers fold it."""
            passed: list[int | float] = []
            for value in values:
                if (holds := self._holds(key, general, {name: value})) is False and value != 1:
                    return None
                if not holds and not passed:  # the reference may want a multiple of something
                    break
                passed += [value] * bool(holds)
            return passed[-1] if passed else size

        # A fault at a small size may only be hidden by the tolerance at a larger one.
        if (least := reach(below)) is not None:
            most = reach(above)
            if most is None and (not below or least == size):
                return
            most = size if most is None else most
            if least != most:
                general.ranges[name] = (min(least, most), max(least, most))

    def _values_around(self, name: str) -> tuple[list[int | float], list[int | float]]:
        """Nearest first: next to the size, on and beside powers of two, and at random."""
        size = self._sizes[name]
        if isinstance(size, float):
            return [size / 2, size / 1024, 0.0], [size * 1.25, size * 2]
        choose, most = random.Random(f"{self._seed}{name}").randint, self._growth * size - 1
        power = 1 << (size - 1).bit_length()
        lower = {size - 1, power // 2, power // 2 + 1, choose(1, size), SMALL_SIZE, 2, 1}
        upper = {size + 1, power, 2 * power, power + 1, choose(size, max(size, most)), most}
        return (
            sorted((each for each in lower if 0 < each < size), reverse=True),
            sorted(each for each in upper if size < each <= max(most, self._growth)),
        )

    def _holds_together(self, key: K, general: General) -> bool:
        """Sizes that pass alone may fail together, as where their product must fill a block."""
        ranges, chance = general.ranges, random.Random(self._seed)
        highest = {name: most for name, (_, most) in ranges.items()}
        if not self._holds(key, general, highest):
            for name, (least, _) in ranges.items():
                ranges[name] = least, max(least, self._sizes[name])
        corners: list[Sizes] = [
            {name: least for name, (least, _) in ranges.items()},
            {name: min(max(SMALL_SIZE, least), most) for name, (least, most) in ranges.items()},
            {name: max(least, self._sizes[name] - 1) for name, (least, _) in ranges.items()},
        ]
        for _ in range(_RANDOM_CORNERS):
            corners.append({name: chance.uniform(*each) for name, each in ranges.items()})
        typed = ({name: type(self._sizes[name])(each[name]) for name in each} for each in corners)
        return all(self._holds(key, general, each) is not False for each in typed)

    def _holds(self, key: K, general: General, sizes: Sizes) -> bool | None:
        """Whether the kernel is right there, on a call of the form that a guard would expect."""
        found = self._finding(key, sizes)
        return None if found is None else found == general.form_at(sizes)

    def _finding(self, key: K, sizes: Sizes) -> Finding | None:
        changes = tuple(each for each in sizes.items() if each[1] != self._sizes[each[0]])
        if changes and changes not in self._tried:
            self._tried[changes] = self._attempt(dict(changes))
        return self._tried.get(changes, {}).get(key)
