"""File formats: from bytes to a `Table` of cells, and from predictions to a file."""
