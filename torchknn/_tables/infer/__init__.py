"""What the columns mean: from a `Table` of cells to features and labels."""
