"""The plan's file, and loading and running it. Nothing here compiles, searches or imports a model."""
