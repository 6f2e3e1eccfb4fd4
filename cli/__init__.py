"""The `torchknn` command. It parses, calls the library, and shows the result."""
