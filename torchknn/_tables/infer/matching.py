"""Finding a model's columns in another table."""

from torchknn._tables.io.cells import folded
from torchknn._tables.io.libsvm import with_columns
from torchknn._tables.io.table import Table
from torchknn._tables.names import is_id_name
from torchknn._tables.wording import counted, listed
from torchknn._util.errors import InputError

from .schema import Feature, Schema


def match_table(schema: Schema, table: Table, labelled: bool) -> tuple[Table, dict[int, Feature], int | None]:
    """The table to read, its features by position, and the label's position if it is `labelled`."""
    if schema.sparse and not table.sparse:
        raise InputError(f"{table.name} must be a LIBSVM file, as the training table was")
    if schema.sparse:
        return table, {}, table.label if labelled else None
    if table.sparse:
        if schema.indices is None:
            raise InputError(f"{table.name} is a LIBSVM file, but the training table was not. Save it as CSV")
        table = with_columns(table, schema.indices)
    positions = _positions(schema, table, labelled)
    label = positions.pop() if labelled else None
    return table, dict(zip(positions, schema.features, strict=True)), label


def _positions(schema: Schema, table: Table, labelled: bool = False) -> list[int]:
    """Where each feature is in `table`, followed by the label if `labelled`.

    Columns match by name where both tables have names, and else by position.
    """
    if schema.named and table.has_header:
        return _by_name(schema.feature_names + [_label_name(schema, table)] * labelled, table)
    positions = [feature.position for feature in schema.features] + [schema.label_position] * labelled
    width = len(table.header)
    if width == schema.width:
        return positions
    features = positions[: len(schema.features)]
    if features != sorted(features) and width in (len(positions), schema.width - 1):
        raise InputError(
            f"{table.name} has no names to match by, and its columns may be in the training table's order or "
            f"the model's ({listed(schema.feature_names)}). Give it all {schema.width} columns of that table"
            + ", or a header"
            * schema.named
        )
    if width == len(positions):
        ranks = {at: rank for rank, at in enumerate(sorted(positions))}
        return [ranks[at] for at in positions]
    if width == schema.width - 1 and not labelled:
        return [at - (at > schema.label_position) for at in positions]
    needed = counted(len(schema.features), "feature") + " and the label" * labelled
    raise InputError(
        f"{table.name} has {counted(width, 'column')}. With no names to match by, it needs the {needed} "
        f"({listed(schema.feature_names)}) in order, or all {schema.width} columns of the training table"
    )


def _label_name(schema: Schema, table: Table) -> str:
    """The label's name; or where a header lacks just that, the name of the column in its place.

    A label of unknown name is the one column that is no feature.
    """
    if not schema.label_known:
        features = set(map(folded, schema.feature_names))
        others = [name for name in table.names if folded(name) not in features]
        if len(others) == 1 and len(table.names) == schema.width and not is_id_name(others[0]):
            return others[0]
    at = schema.label_position
    nameless = len(table.header) == schema.width and not table.header[at]
    return (
        table.names[at] if nameless and folded(schema.label) not in map(folded, table.names) else schema.label
    )


def _by_name(wanted: list[str], table: Table) -> list[int]:
    exact = {name: at for at, name in enumerate(table.names)}
    alike: dict[str, list[int]] = {}
    taken = set(wanted)
    for name, at in exact.items():
        if name not in taken:
            alike.setdefault(folded(name), []).append(at)
    found = {name: [exact[name]] if name in exact else alike.pop(folded(name), []) for name in wanted}
    if absent := [name for name in wanted if len(found[name]) != 1]:
        raise InputError(
            f"{table.name} has no column named {listed(absent)}; it has {listed(table.names)}. "
            "Rename its columns, or remove its header to match by position"
        )
    for name in wanted:
        if f"{name} (2)" in exact and f"{name} (2)" not in taken:
            raise InputError(f"{table.name} has two columns named {name!r}. Rename or remove one")
    return [found[name][0] for name in wanted]
