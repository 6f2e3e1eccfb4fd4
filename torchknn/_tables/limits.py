"""The sizes past which input is refused, or a result is shortened. docs/data-files.md lists them."""

COLUMNS = 100_000
LINE_CHARACTERS = 1 << 24
SPARSE_INDEX = 1 << 24  # of a feature in a LIBSVM file
EMPTY_SHEET_CELLS = 4_000_000  # around the filled cells of a sheet, besides nine for each of those
INFLATION = 100  # of a large part of a workbook, from its packed size; true sheets reach about 20
CATEGORIES = 1_000  # in one text feature
ONE_HOT_CELLS = 500_000_000  # rows times categories, over all text features
CLASSES_IN_FULL = 1_000  # past this there is no confusion matrix, and no probability column for each class
PIXELS = 150_000_000
