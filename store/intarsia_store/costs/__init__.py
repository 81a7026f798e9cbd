"""The cost database."""

from intarsia_store.costs.browsing import CostQuery
from intarsia_store.costs.table import Costs

__all__ = ["CostQuery", "Costs"]
