"""Adding up the rows that tie for a list's last places, however many there are, in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from torchknn._core.growing import take_rows
from torchknn._core.ragged import entries
from torchknn._core.tally import (
    LIMB_BITS,
    LIMBS,
    Tally,
    added,
    counted,
    cut,
    limbs,
    places_of,
    rounded_sums,
    times_power_of_two,
)
from torchknn._core.vote import Drift, Tie
from torchknn._engines.interface import Copies
from torchknn._search.plan import TiedRows
from torchknn._util.one_thread import take

MOST_ENTRIES = 1 << 18
"""Lists whose tally would be larger are taken in halves."""

_FEW_CLASSES, _FEW_PLACES = 64, 6
_MOST_PLAIN_TARGETS = 1 << 19
"""Their limbs then add up exactly in float64, and take under 100 MB."""
_MOST_TABLE_CELLS = 1 << 22
_SMALL_GROUP = 8


class TooLarge(Exception):
    """The tally of several lists has passed `MOST_ENTRIES`."""


class _Groups(NamedTuple):
    """Groups of copies. Group g has `sizes[g]` allowed `members` from `starts[g]` on.

    A large one is tallied once: its entries are those of `tally` from `offsets[g]` to `offsets[g + 1]`.
    """

    members: Tensor
    starts: Tensor
    sizes: Tensor
    tally: Tally
    offsets: Tensor


class Tallier:
    """Tallies rows that have these `targets` (class codes, if there are `classes`) and sample `weights`.

    A tally has a column for each class, or for the weight and each weighted target; the last counts the
    rows. Without weights it is a plain table: of the counts of a few classes; or, if the targets' bits lie in
    a few places, of the count and then their limbs, highest first. Shards would not agree on those places.
    """

    def __init__(
        self, targets: Tensor, classes: int | None, weights: Tensor | None, allowed: Tensor | None
    ) -> None:
        self.targets, self.classes, self.weights, self.allowed = targets, classes, weights, allowed
        self.outputs = 0 if classes is not None else targets.shape[1:].numel()
        self.width = (1 + self.outputs if classes is None else classes) + 1
        self.sharded = False
        self._step = max(1, MOST_ENTRIES // (1 + LIMBS * (1 + self.outputs)))
        self._tables = WeakKeyDictionary[Copies, Tensor]()
        self._groups = WeakKeyDictionary[Copies, _Groups]()

    @cached_property
    def _places(self) -> range | None:
        """Those of a regression's plain table."""
        if self.sharded or self.weights is not None or not 0 < self.targets.numel() <= _MOST_PLAIN_TARGETS:
            return None
        places = places_of(self.targets)
        return places if len(places) <= _FEW_PLACES and abs(places.start) < 20 and self.outputs <= 8 else None

    def inherit(self, earlier: "Tallier") -> None:
        """Keep what is known of groups of copies, if these are the `earlier` rows and then some more."""
        alike = self.classes == earlier.classes and (self.weights is None) == (earlier.weights is None)
        if alike and self.allowed is None and earlier.allowed is None:
            self._groups = earlier._groups
            if self.classes is not None or (len(earlier._tables) and self._places == earlier._places):
                self._tables = earlier._tables

    def tallies(self, batches: Iterable[TiedRows], lists: int, *, bounded: bool = True) -> list[Tally]:
        """Tallies that add up to that of these rows, if there are any. If `bounded`, may raise `TooLarge`."""
        parts: list[Tally] = []
        most = MOST_ENTRIES if bounded and lists > 1 else math.inf
        for tied in batches:
            if self.weights is None and (
                self._places if self.classes is None else self.classes <= _FEW_CLASSES
            ):
                parts = [Tally.summed([*parts, self._plain(tied, lists)])]
                continue
            for amounts, pairs, slots in self._entries(tied, most):
                assert pairs is not None
                parts = [Tally.summed([*parts, Tally(amounts, take(tied.queries, pairs), slots)])]
                if len(parts[0].amounts) > most:
                    raise TooLarge
        return parts

    def tie(self, tally: Tally, lists: int, *, bounded: bool = True, every_class: bool = False) -> Tie:
        """What a summed tally says, in float64. If `bounded`, may raise `TooLarge`."""
        amounts, owners, slots = tally
        if owners is None or slots is None:
            return (
                self._plain_means(tally)
                if self.classes is None
                else Tie(amounts.sum(1, True), amounts, tally)
            )
        places, columns, width = slots // self.width, slots % self.width, self.width - 1
        counts = columns == width
        rows = amounts.new_zeros(lists).index_add_(0, owners, amounts * counts)[:, None]
        amounts, owners, places, columns = (part[~counts] for part in (amounts, owners, places, columns))
        terms, classes, exponents = times_power_of_two(amounts.double(), places * LIMB_BITS), None, None
        if self.classes is None:  # in units near the weight, which keep weighted targets in range
            first = columns == 0
            exponents = torch.frexp(rounded_sums(owners[first], terms[first], places[first], lists))[1]
            terms = times_power_of_two(amounts.double(), places * LIMB_BITS - exponents[owners])
            exponents = exponents[:, None]
        elif self.classes > _FEW_CLASSES and not every_class:
            named, which = (owners * width + columns).unique(return_inverse=True)
            sizes = (named // width).bincount(minlength=lists)
            if bounded and lists > 1 and lists * int(sizes.max()) > MOST_ENTRIES:
                raise TooLarge
            classes, cell = amounts.new_zeros((lists, int(sizes.max()))), entries(sizes)
            classes[cell] = named % width
            columns, width = cell[1][which], classes.shape[1]
        sums = rounded_sums(owners * width + columns, terms, places, lists * width)
        return Tie(rows, sums.view(lists, width), tally, classes, exponents)

    def drift(self, batches: Iterable[TiedRows], tie: Tie) -> tuple[Drift, Tensor]:
        """The `Drift` of a tie of every class, still without its distances; and a row for each pair."""
        owners, rows, parts, done = [], [], [], 0
        for tied in batches:
            for amounts, pairs, slots in self._entries(tied, math.inf):
                assert pairs is not None and slots is not None
                kept = (slots % self.width < self.width - 1) & (amounts != 0)
                parts.append((amounts[kept], pairs[kept] + done, slots[kept]))
            groups = None if tied.copies is None else self._groups_of(tied)
            rows.append(tied.rows if groups is None else groups.members[groups.starts[tied.rows]])
            owners.append(tied.queries)
            done += len(tied.rows)
        amounts, pairs, slots = map(torch.cat, zip(*parts, strict=True))
        lists = torch.cat(owners)
        exponents = slots // self.width * LIMB_BITS
        exponents = exponents if tie.exponents is None else exponents - tie.exponents[lists[pairs], 0]
        cells = lists[pairs] * (self.width - 1) + slots % self.width
        terms = times_power_of_two(amounts.double(), exponents)
        return Drift(lists, terms[:0], pairs, cells, terms), torch.cat(rows)

    def _plain(self, tied: TiedRows, lists: int) -> Tally:
        if tied.copies is None:
            table = self._table(tied.rows, tied.queries, lists)
            return Tally(table if tied.sign == 1 else -table)
        if (
            self.classes is not None
            and max(tied.copies.count, len(tied.rows)) * self.classes > _MOST_TABLE_CELLS
        ):
            counts = tied.rows.new_zeros(lists * self.width)
            for amounts, pairs, slots in self._entries(tied, math.inf):
                assert pairs is not None and slots is not None
                counts.index_add_(0, take(tied.queries, pairs) * self.width + slots, amounts)
            return Tally(counts.view(lists, self.width)[:, :-1])
        if (by_group := self._tables.get(tied.copies)) is None:
            groups, rows = self._members(tied)
            by_group = self._tables[tied.copies] = self._table(rows, groups, tied.copies.count)
        return Tally(added(take(by_group, tied.rows), tied.queries, lists))

    def _table(self, rows: Tensor | slice, owners: Tensor, count: int) -> Tensor:
        """The plain table of what these rows bring to each of `count` owners."""
        targets = take_rows(self.targets, rows)
        if self.classes is not None:
            return counted(owners, targets, (count, self.classes))
        assert self._places is not None
        values = targets.double().view(-1, self.outputs).T * 2.0 ** (-LIMB_BITS * self._places[-1])
        return added(
            torch.cat([torch.ones_like(values[:1]), *cut(values, len(self._places))]).T, owners, count
        )

    def _plain_means(self, tally: Tally) -> Tie:
        """A regression's `tie`, with the bits of `rounded_sums`: the lowest place comes first."""
        assert self._places is not None
        rows, *parts = tally.amounts.double().split([1] + [self.outputs] * len(self._places), 1)
        sums = sum(
            part * 2.0 ** (LIMB_BITS * place) for place, part in zip(self._places, parts[::-1], strict=True)
        )
        weights, exponents = torch.frexp(rows)
        sums = torch.cat([weights, sums * (weights / rows.clamp(min=1))], 1)
        return Tie(tally.amounts[:, :1], sums, tally, None, exponents)

    def _entries(self, tied: TiedRows, most: float) -> Iterator[Tally]:
        """What the tied rows bring, a bounded number at a time. An entry's owner is its pair in `tied`."""
        groups = None if tied.copies is None else self._groups_of(tied)
        step = self._step if groups is None else max(1, self._step // _SMALL_GROUP)
        for pairs in torch.arange(len(tied.rows), device=tied.rows.device).split(step):
            rows = take(tied.rows, pairs)
            if groups is not None:
                first = take(groups.offsets, rows)
                lengths, sizes = take(groups.offsets, rows + 1) - first, take(groups.sizes, rows)
                if int(lengths.sum()) > most:
                    raise TooLarge
                which, places = entries(lengths)
                chosen, (amounts, _, slots) = take(first, which) + places, groups.tally
                assert slots is not None
                yield Tally(take(amounts, chosen), take(pairs, which), take(slots, chosen))
                which, places = entries(sizes.masked_fill_(sizes > _SMALL_GROUP, 0))
                pairs = take(pairs, which)
                rows = take(groups.members, take(take(groups.starts, rows), which) + places)
            brought = self._of_rows(rows, pairs)
            yield brought if tied.sign == 1 else brought._replace(amounts=-brought.amounts)

    def _of_rows(self, rows: Tensor, owners: Tensor) -> Tally:
        targets, ones = take(self.targets, rows), torch.ones_like(rows)[:, None]
        weights = None if self.weights is None else take(self.weights, rows)
        amounts, places = (ones, ones * 0) if weights is None else limbs(weights)
        slots = places * self.width + (0 if self.classes is None else targets[:, None])
        parts = [(ones, ones * (self.width - 1)), (amounts, slots)]
        if self.classes is None:
            table = targets.double().view(len(rows), self.outputs)
            amounts, places = limbs(table, None if weights is None else weights[:, None])
            slots = places * self.width + torch.arange(1, 1 + self.outputs, device=rows.device)[:, None]
            parts.append((amounts.flatten(1), slots.flatten(1)))
        amounts, slots = (torch.cat(part, 1) for part in zip(*parts, strict=True))
        return Tally(amounts.flatten(), owners[:, None].expand_as(slots).flatten(), slots.flatten())

    def _members(self, tied: TiedRows) -> tuple[Tensor, Tensor | slice]:
        """The allowed rows that groups of copies are made of: the group of each, and which rows they are."""
        assert tied.copies is not None
        groups, numbers = tied.copies.group, tied.numbers
        rows = slice(numbers, numbers + len(groups)) if isinstance(numbers, int) else numbers
        if self.allowed is None:
            return groups, rows
        kept = self.allowed[rows].nonzero()[:, 0]
        return take(groups, kept), kept + numbers if isinstance(numbers, int) else take(numbers, kept)

    def _groups_of(self, tied: TiedRows) -> _Groups:
        assert tied.copies is not None
        if (known := self._groups.get(tied.copies)) is not None:
            return known
        groups, rows = self._members(tied)
        rows = torch.arange(rows.start, rows.stop, device=groups.device) if isinstance(rows, slice) else rows
        groups, order = groups.long().sort()
        members, sizes = take(rows, order), groups.bincount(minlength=tied.copies.count)
        large = (take(sizes, groups) > _SMALL_GROUP).nonzero()[:, 0]
        blocks = (self._of_rows(members[some], groups[some]) for some in large.split(self._step))
        tally = Tally.summed([Tally.summed([block]) for block in blocks])
        assert tally.owners is not None
        offsets = torch.searchsorted(tally.owners, torch.arange(len(sizes) + 1, device=sizes.device))
        made = self._groups[tied.copies] = _Groups(members, sizes.cumsum(0) - sizes, sizes, tally, offsets)
        return made
