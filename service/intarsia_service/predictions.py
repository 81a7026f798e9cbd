"""Sets the cost model's predictions beside a device's costs, outside the API's process."""

from __future__ import annotations

import statistics

from pydantic_core import to_json

from intarsia.api.common import Page
from intarsia.api.costs import CostPredictions, PredictedCost
from intarsia.measure.features import family_of
from intarsia.tuning.cost_model import FEWEST_KEYS, CostModel
from intarsia_service.store_location import StoreLocation


def predictions(location: StoreLocation, fingerprint: str) -> bytes:
    with location.opened() as (store, _):
        targets = [each for each in store.costs.targets(newest_first=True) if each.device_fingerprint == fingerprint]
        models = [(target, CostModel(store.costs.samples(target))) for target in targets]
    items = []
    for target, model in (pair for pair in models if len(pair[1].best) >= FEWEST_KEYS):
        points = [
            PredictedCost(
                key=row.key, ops=row.ops, family=family_of(row.features), cost_us=row.cost_us, predicted_us=us
            )
            for row, us in model.held_out
        ]
        error = statistics.median(abs(each.predicted_us - each.cost_us) / max(each.cost_us, 0.01) for each in points)
        items.append(CostPredictions(**dict(target), median_error=error, points=points))
    return to_json(Page(items=items))
