"""Each system's own spelling of a sharding: a value that parses, prints, and maps to the shared model and back."""
