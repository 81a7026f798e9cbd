"""The exact search for the cheapest partitions and layouts."""

from intarsia.search.cover import Choice, Conversion, ConversionCost, Cover, NoCover
from intarsia.search.merging import coalesce
from intarsia.search.solver import solve

__all__ = ["Choice", "Conversion", "ConversionCost", "Cover", "NoCover", "coalesce", "solve"]
