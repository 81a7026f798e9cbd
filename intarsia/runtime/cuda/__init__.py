"""Memory, streams and graphs on a GPU."""
