"""The sizes past which input is refused, or a result is shortened. docs/data-files.md lists them."""

COLUMNS = 100_000
LINE_CHARACTERS = 1 << 24
CATEGORIES = 1_000  # in one text feature
ONE_HOT_CELLS = 500_000_000  # rows times categories, over all text features
CLASSES_IN_FULL = 1_000  # past this there is no confusion matrix, and no probability column for each class
PIXELS = 150_000_000
