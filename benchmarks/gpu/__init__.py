"""The check and the benchmark for a machine with a GPU. Both take `--device cpu`, which rehearses them."""
