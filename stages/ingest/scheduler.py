"""Selection of the captures that need preprocessing, and their distribution to workers in batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain, islice
from typing import Any

from stages.anonymization import (
    ANONYMIZATION_MEMORY_GB,
    get_image_thread_count,
    log_anonymization,
    map_images,
)
from stages.ingest.identity import REMOVED_REASON, RemovalFilter, load_removal_filter
from stages.ingest.preprocess import ImagePolicy, PreprocessResult, PreprocessTask, preprocess_batch
from stages.ingest.scan_cache import SourceItem
from stages.ingest.settings import IngestSettings
from stages.ingest.source import Capture, Skipped, UnusableImageError, create_skip
from stages.store.database import Database
from stages.store.ingest_tables import IngestTables
from stages.utils.batching import batch_by_cost
from stages.utils.hashing import compute_fingerprint
from stages.workers import LOCAL_WORKERS, Workers

_MAX_BATCH_SIZE = 64
_TARGET_BATCH_COST_S = 4.0
_MIN_POOL_COST_S = 30.0  # Less work than this does not pay for starting processes.
_MAX_BATCHES_PER_MAP = 2000  # Batches that need no work wait in memory for the tasks that precede them.
# Estimates of CPU time.
_PHOTO_COST_S = 0.02
_BLURRED_PHOTO_COST_S = 0.6
_PANORAMA_COST_FACTOR = 8


@dataclass
class WorkItem:
    """The state of one source item in the scheduler."""

    scan_id: str
    task: PreprocessTask | None  # None if the source itself skipped the item.
    result: PreprocessResult | Skipped | None = None  # None until a worker has run the task.
    needs_blur: bool = False

    @property
    def cost_s(self) -> float:
        if self.result or not self.task:
            return 0.0
        size_factor = _PANORAMA_COST_FACTOR if self.task.capture.is_panorama else 1
        return size_factor * (_BLURRED_PHOTO_COST_S if self.needs_blur else _PHOTO_COST_S)


class PreprocessScheduler:
    """Runs the tasks of one ingest run. `is_duplicate(photo_id)` tells whether it already has a photo."""

    def __init__(
        self,
        db: Database,
        staging_db: Database,
        settings: IngestSettings,
        is_duplicate: Callable[[str], bool],
    ) -> None:
        self._db = db
        self._staging_db = staging_db
        self._settings = settings
        self._is_duplicate = is_duplicate
        self._policy = ImagePolicy(db, settings)
        self._has_logged_anonymization = False

    def process_items(
        self, items: Iterator[SourceItem], item_count: int, workers: Workers
    ) -> Generator[list[WorkItem], None, None]:
        """Yield a WorkItem with its result for each of the `item_count` `items`, in order and in batches."""
        batches = batch_by_cost(
            self._iter_work_items(items),
            lambda item: item.cost_s,
            _TARGET_BATCH_COST_S,
            max_size=_MAX_BATCH_SIZE,
            can_end=_is_thread_multiple,
        )
        remaining_count = item_count
        for first_batch in batches:
            remaining_cost_s = remaining_count * max(item.cost_s for item in first_batch)
            finished_batches = iter([first_batch])
            if remaining_cost_s:
                is_small = workers == LOCAL_WORKERS and remaining_cost_s < _MIN_POOL_COST_S
                later_batches = islice(batches, _MAX_BATCHES_PER_MAP)
                finished_batches = self._run_batches(
                    first_batch, later_batches, Workers(processes=1) if is_small else workers
                )
            for batch in finished_batches:
                remaining_count = max(1, remaining_count - len(batch))
                yield batch

    def _run_batches(
        self, first_batch: list[WorkItem], later_batches: Iterator[list[WorkItem]], workers: Workers
    ) -> Iterator[list[WorkItem]]:
        submitted: deque[list[WorkItem]] = deque()

        def iter_calls() -> Iterator[tuple[Any, ...]]:
            for batch in chain([first_batch], later_batches):
                submitted.append(batch)
                if call := self._prepare_call(batch):
                    yield call

        needs_blur = any(item.needs_blur for item in first_batch)
        memory_gb = ANONYMIZATION_MEMORY_GB if needs_blur else 1.0
        for results in workers.map(
            preprocess_batch, iter_calls(), memory_gb, gpu=needs_blur and workers.needs_gpu()
        ):
            while not (pending_items := _filter_pending(submitted[0])):
                yield submitted.popleft()
            for item, result in zip(pending_items, results, strict=True):
                item.result = result
            yield submitted.popleft()
        yield from submitted

    def _prepare_call(self, batch: list[WorkItem]) -> tuple[Any, ...] | None:
        """Files are fetched in this process, which has the tokens and the rate limits of the sources."""
        pending_items = _filter_pending(batch)
        tasks = list(filter(None, map_images(_fetch_file, zip(pending_items), uses_detector=False)))
        if not tasks:
            return None
        needs_blur = any(item.needs_blur for item in pending_items)
        if needs_blur and not self._has_logged_anonymization:
            log_anonymization(self._settings.detector)
            self._has_logged_anonymization = True
        return self._db, self._staging_db, self._settings, tasks, needs_blur

    def _iter_work_items(self, items: Iterator[SourceItem]) -> Iterator[WorkItem]:
        tables = IngestTables(self._db)
        removals = load_removal_filter(self._db)
        for chunk in batched(items, _MAX_BATCH_SIZE):
            source_ids = {
                item.origin: compute_fingerprint(item.origin)
                for _, item in chunk
                if isinstance(item, Capture)
            }
            sources = tables.source_files.get_rows(source_ids.values())
            images = tables.stored_images.get_rows(source.photo_id for source in sources.values())
            work_items = []
            for scan_id, item in chunk:
                if isinstance(item, Skipped):
                    work_items.append(WorkItem(scan_id, task=None, result=item))
                    continue
                source = sources.get(source_ids[item.origin])
                image = images.get(source.photo_id) if source else None
                task = PreprocessTask(
                    item, source_ids[item.origin], previous_source=source, previous_image=image
                )
                result = self._find_cached_result(task, removals)
                needs_blur = result is None and self._policy.should_blur(item, image)
                work_items.append(WorkItem(scan_id, task, result, needs_blur))
            yield from work_items

    def _find_cached_result(
        self, task: PreprocessTask, removals: RemovalFilter
    ) -> PreprocessResult | Skipped | None:
        """Return the result of `task` if it is known without fetching the file."""
        if removals.has_id(task.known_photo_id):
            return Skipped(task.capture.name, REMOVED_REASON)
        if not (task.known_photo_id and task.previous_image):
            return None
        if self._is_duplicate(task.previous_image.id):
            return PreprocessResult(task.previous_image)
        try:
            return self._policy.find_current_result(task.capture, task.previous_image)
        except UnusableImageError as error:
            return create_skip(task.capture.name, error)


def _filter_pending(batch: list[WorkItem]) -> list[WorkItem]:
    return [item for item in batch if item.result is None]


def _is_thread_multiple(batch: list[WorkItem]) -> bool:
    """Return whether the pending items of `batch` divide evenly among the threads of a worker."""
    return len(_filter_pending(batch)) % get_image_thread_count() == 0


def _fetch_file(item: WorkItem) -> PreprocessTask | None:
    """Return a picklable task that contains the file, or set the result of `item` to a skip."""
    assert item.task
    capture = item.task.capture
    try:
        file = capture.fetch()
    except UnusableImageError as error:
        item.result = create_skip(capture.name, error)
        return None
    return replace(item.task, capture=replace(capture, fetch=lambda: file))
