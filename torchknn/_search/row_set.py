"""`RowSet`: the rows that an index or a model holds, with their ids and whatever else is known of each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchknn._core.growing import Growing, Stacked, shallow_copy, take_rows
from torchknn._core.metric import Metric
from torchknn._core.scaling import Scaling
from torchknn._core.sparse import stored_like, to_saved
from torchknn._engines.interface import Found
from torchknn._util.devices import move, room_for
from torchknn._util.errors import Argument, InputError
from torchknn._util.one_thread import take, true_places

from .groups import Runs
from .ids import Directory, as_ids
from .searcher import Searcher

_RECENT_REMOVALS = 256


class RowSet:
    """Checked rows on one device. A set never changes: each edit gives a new one, so readers need no lock.

    `fields` are tensors with an entry for each row, such as `groups` or `targets`. A removed row keeps its
    position, hidden by `live`, until the removed are a quarter of all. What is derived (the scaled rows and
    the engines) is made on first use, and is never saved or copied.

    `borrowed` rows are the caller's own array, which is never copied. With a `cloud`, every so many rows
    are one search of a dense batch.
    """

    def __init__(
        self,
        rows: Tensor,
        fields: Mapping[str, Tensor] | None = None,
        ids: Any = None,
        *,
        scaling: Scaling | None = None,
        next_id: int = 0,
        borrowed: bool = False,
        cloud: int | None = None,
    ) -> None:
        self.scaling, self.borrowed, self.cloud, self.device = scaling, borrowed, cloud, rows.device
        self._rows = Growing(rows)
        self._fields = {
            name: Growing(values.to(rows.device, non_blocking=not rows.is_cpu))
            for name, values in (fields or {}).items()
        }
        given = None if ids is None else as_ids(ids, rows.shape[0])
        self._ids = (
            None
            if given is None
            else Growing(torch.from_numpy(given).to(rows.device, non_blocking=not rows.is_cpu))
        )
        self.next_id = max(next_id, rows.shape[0], 0 if given is None else int(given.max(initial=-1)) + 1)
        self._removed = 0
        # A mask for the first rows, and the positions removed since. They are folded in when it is needed.
        self._hidden: tuple[Tensor | None, frozenset[int]] = None, frozenset()
        self._directory: Directory | None = None
        self._searcher: Searcher | None = None
        self._lent = rows if borrowed and isinstance(rows, Tensor) and rows.is_cpu else None
        self._address = 0 if self._lent is None else rows.data_ptr()

    def __len__(self) -> int:
        """The rows that have not been removed."""
        return self._rows.count - self._removed

    @property
    def rows(self) -> Tensor:
        """The rows as given, removed ones too. Searches give positions in this."""
        return self._rows.values

    @property
    def ids(self) -> Tensor | None:
        """The id at each position; None if they are the positions."""
        return None if self._ids is None else self._ids.values

    @property
    def live(self) -> Tensor | None:
        """Whether the row at each position is still there; None if all are."""
        if not self._removed:
            return None
        (mask, recent), count = self._hidden, self._rows.count
        if mask is not None and not recent and mask.shape[0] == count:
            return mask
        self._hidden = (mask := self._live_but([])), frozenset()
        return mask

    def field(self, name: str) -> Tensor | None:
        """A field's value at each position, if the rows have that field."""
        return self._fields[name].values if name in self._fields else None

    def searcher(self, metric: Metric) -> Searcher:
        """The search of these rows. Its requests must allow only the `live` ones."""
        searcher = None if self._has_moved() else self._searcher
        if searcher is None or (searcher.metric is not metric and searcher.metric != metric):
            groups = self.field("groups") if self.cloud is None else Runs(max(1, self.cloud))
            searcher = self._searcher = Searcher(self._rows, metric, self.scaling, groups, self.borrowed)
        elif searcher.held is not self._rows:  # rows were `appended`
            searcher = self._searcher = searcher.extended(None, self._rows)
        return searcher

    def nearest_again(self, queries: np.ndarray, k: int, options: tuple[Any, ...]) -> Found | None:
        """The lists of a few checked queries, if the last search of these rows asked the same."""
        if (searcher := self._searcher) is None or (self.borrowed and self._has_moved()):
            return None
        if (recent := searcher.recent.get(k)) is None or options != recent.options or k > len(self):
            return None
        mask, removed_since = self._hidden  # the rows added since the mask was made are all live
        same_rows = recent.request.allowed is mask and not removed_since
        return recent.nearest(queries, self._rows.count) if same_rows else None

    def appended(self, rows: np.ndarray) -> "RowSet | None":
        """`extended`, for checked rows with nothing else to them, if they fit in the room that is left."""
        plain = self._ids is None and not self._fields and self.scaling is None
        if not (plain and self.next_id == self._rows.count) or (more := self._rows.appended(rows)) is None:
            return None
        grown = shallow_copy(self)
        grown._rows, grown.next_id = more, more.count
        return grown

    def extended(self, rows: Tensor, fields: Mapping[str, Tensor] | None = None, ids: Any = None) -> "RowSet":
        """This set followed by rows that have the same fields. The scaling and the engines are kept."""
        count, first = rows.shape[0], self._rows.count
        if ids is None and self.next_id + count > 2**63:
            raise InputError(Argument("ids"), f" must be given, as none is left above {self.next_id - 1}")
        new_ids = np.arange(count) + (self.next_id if count else 0) if ids is None else as_ids(ids, count)
        fresh = ids is None or not count or new_ids.min() >= self.next_id
        if not fresh and (taken := self.positions(new_ids) >= 0).any():
            raise InputError(Argument("ids"), f" has {new_ids[taken.argmax()]}, which is already in use")
        if not count:
            return self
        rows = stored_like(rows, self.rows) if first else rows  # the first rows say whether all are sparse
        grown, rows = shallow_copy(self), move(rows, self.device)
        grown.borrowed = self.borrowed and first > 0
        with room_for(rows, self.device):
            grown._rows = self._rows.extended(rows, apart=self.borrowed)
            grown._fields = {
                name: values.extended((fields or {})[name].to(self.device))
                for name, values in self._fields.items()
            }
            if self._ids is not None or ids is not None or self.next_id != first:
                known = self._ids or Growing(torch.arange(first, device=self.device))
                grown._ids = known.extended(torch.from_numpy(new_ids).to(self.device))
        grown.next_id = max(self.next_id, int(new_ids.max()) + 1)
        if self._directory is not None:
            grown._directory = self._directory.extended(new_ids, first)
        if self._searcher is not None:
            grown._searcher = self._searcher.extended(rows, grown._rows, grown.field("groups"))
        return grown

    def without(self, ids: Any) -> "RowSet":
        """This set with the rows of these ids removed."""
        wanted = as_ids(ids)
        positions = self.positions(wanted)
        if (unknown := positions < 0).any():
            raise InputError(Argument("ids"), f" has {wanted[unknown.argmax()]}, which no row has")
        smaller, (mask, recent) = shallow_copy(self), self._hidden
        if len(recent) + len(positions) > _RECENT_REMOVALS:
            smaller._hidden = self._live_but(positions), frozenset()
        else:
            smaller._hidden = mask, recent | frozenset(positions.tolist())
        smaller._removed += len(positions)
        # Borrowed rows may not fit in memory: they are copied only if that takes less than is already held.
        held = (
            len(self.rows.tail) if isinstance(self.rows, Stacked) else 0 if self.borrowed else len(self.rows)
        )
        if 4 * smaller._removed > self.rows.shape[0] and len(smaller) <= held:
            return smaller.compacted()
        return smaller

    def compacted(self) -> "RowSet":
        """This set with no removed row left in it."""
        if (live := self.live) is None:
            return self
        kept = true_places(live)
        with torch.inference_mode(False), room_for(self.rows, self.device):
            fields = {name: take(values.values, kept) for name, values in self._fields.items()}
            rows, ids = take_rows(self.rows, kept), kept if self.ids is None else take(self.ids, kept)
            return RowSet(rows, fields, ids, scaling=self.scaling, next_id=self.next_id)

    def replaced(self, **changes: Any) -> "RowSet":
        """This set with another `scaling`, or with fields added or replaced: a value for each position."""
        changed = shallow_copy(self)
        if "scaling" in changes or "groups" in changes:
            changed.scaling, changed._searcher = changes.pop("scaling", self.scaling), None
        changed._fields = self._fields | {name: Growing(new.to(self.device)) for name, new in changes.items()}
        return changed

    def to(self, device: torch.device) -> "RowSet":
        """This set on `device`."""
        if device == self.device or (rows := move(self.rows[:], device)).device == self.device:
            return self
        moved = self.replaced(scaling=None if self.scaling is None else self.scaling.to(device))
        live, moved.device, moved.borrowed, moved._lent = self.live, rows.device, False, None
        moved._rows, moved._hidden = Growing(rows), (None if live is None else live.to(device), frozenset())
        moved._ids = None if self.ids is None else Growing(self.ids.to(device))
        moved._fields = {name: Growing(values.values.to(device)) for name, values in self._fields.items()}
        return moved

    def tensors(self) -> dict[str, Tensor]:
        """`rows`, the fields, and `ids` if they are not the positions: of the live rows, to be saved."""
        whole = self.compacted()
        named = {"rows": whole._rows, **whole._fields, **({} if whole._ids is None else {"ids": whole._ids})}
        tensors = {name: values.trimmed() for name, values in named.items()}
        return to_saved("rows", tensors.pop("rows")) | tensors

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """Where the live row of each id is, or -1."""
        if self.ids is None:
            positions = np.where(ids < self.rows.shape[0], ids, -1)
        else:
            self._directory = self._directory or Directory().extended(self.ids.cpu().numpy(), 0)
            positions = self._directory.positions(ids)
        mask, recent = self._hidden
        gone = (
            np.isin(positions, list(recent)) if len(ids) > 64 else [at in recent for at in positions.tolist()]
        )
        positions[np.asarray(gone, bool)] = -1
        if mask is not None:
            masked = np.flatnonzero((positions >= 0) & (positions < len(mask)))
            positions[
                masked[~take(mask, torch.from_numpy(positions[masked]).to(mask.device)).cpu().numpy()]
            ] = -1
        return positions

    def _live_but(self, positions: np.ndarray | list[int]) -> Tensor:
        """A new mask of the rows that are still there, without those at these positions."""
        (mask, recent), live = self._hidden, np.ones(self._rows.count, bool)
        if mask is not None:
            live[: len(mask)] = mask.cpu().numpy()
        live[list(recent)] = live[positions] = False
        return torch.from_numpy(live).to(self.device)

    def _has_moved(self) -> bool:
        """Whether borrowed rows have moved, as by `share_memory_`. What was built on them is then dropped."""
        if self._lent is None or (address := self._lent.data_ptr()) == self._address:
            return False
        self._rows, self._searcher = Growing(self.rows), None
        self._address = address
        return True
