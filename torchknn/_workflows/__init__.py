"""What the commands do: evaluation, prediction for points and files, and photos."""
