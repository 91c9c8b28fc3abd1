"""Grouping of work items into tasks of similar cost."""

from collections.abc import Callable, Iterable, Iterator


def batch_by_cost[Item](
    items: Iterable[Item],
    get_cost: Callable[[Item], float],
    target_cost: float,
    *,
    max_size: int | None = None,
    can_end: Callable[[list[Item]], bool] | None = None,
) -> Iterator[list[Item]]:
    """Yield consecutive batches of `items`, which is read lazily.

    A batch ends as soon as the sum of `get_cost(item)` reaches `target_cost` and `can_end(batch)`, if
    passed, is true. It always ends at `max_size` items.
    """
    batch: list[Item] = []
    cost = 0.0
    for item in items:
        batch.append(item)
        cost += get_cost(item)
        if len(batch) == max_size or (cost >= target_cost and (can_end is None or can_end(batch))):
            yield batch
            batch = []
            cost = 0.0
    if batch:
        yield batch
