"""Lets models that differ only in their `where` share one reading of their table.

They are refreshed as one model with segments. A row's segment is a number with one bit for each `where` that the row
meets, so the conditions may overlap. A model's counts are the sum of the segments that have its bit.
"""

import logging
import re
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from exporter.config.model import ModelConfig, fingerprint
from exporter.config.types import Sql
from exporter.core.counts import TOTAL, Counts, sum_segments
from exporter.core.errors import ConfigError, ExporterError, StatementTimeoutError, UnreachableError
from exporter.refresh.cache import FEW_ROWS, NEVER, CountCache
from exporter.refresh.changes import LargeChange
from exporter.refresh.refresher import Refresher
from exporter.source.connection import Database
from exporter.source.query.validation import verify_values_and_rates
from exporter.source.reader import Progress, Reader
from exporter.source.schema.tables import enclosed

log = logging.getLogger(__name__)

_MAX_MODELS = 50  # so that the number of a segment is exact even as a float
_MAX_OVERLAPS = 1000  # the combinations of conditions that rows may meet
_EQUALITY = re.compile(r"""(?P<tested>[\w."`]+( *% *\d+)?) *= *(?P<value>'[^'\\]*'|\d+)""")  # such as model = 'loans'


def models_that_can_share(models: Mapping[str, ModelConfig]) -> Iterator[tuple[str, ...]]:
    """Yields each group of two or more of one source's models that count the same things in the same buckets."""
    alike: dict[Hashable, list[str]] = defaultdict(list)
    for name, model in models.items():
        if not (model.split_by or model.schedule):
            buckets = model.windows, model.matures_after, model.predictions.complete_after, model.recount_every
            alike[fingerprint(_with_where(model, None)), buckets, model.max_groups].append(name)
    for names in alike.values():
        yield from (group for group in batched(names, _MAX_MODELS, strict=False) if len(group) > 1)


def _with_where(model: ModelConfig, where: str | None) -> ModelConfig:
    return model.model_copy(update={"predictions": model.predictions.model_copy(update={"where": where})})


def _any_of(wheres: Sequence[str]) -> str:
    """Returns the condition that any of these holds. Tests of one column become a list, which is much quicker."""
    values: dict[str, list[str]] = defaultdict(list)
    others = []
    for where in dict.fromkeys(wheres):
        if equality := _EQUALITY.fullmatch(where.strip()):
            values[equality["tested"]].append(equality["value"])
        else:
            others.append(enclosed(where))
    return " OR ".join([*(f"{tested} IN ({', '.join(listed)})" for tested, listed in values.items()), *others])


class SharedRefresher:
    """A shared refresher refreshes several models at once when the first of them asks, and keeps the others' results.

    One model's fault must not disturb the rest, so after a fault the models are refreshed separately for a while.
    """

    def __init__(
        self,
        database: Database,
        models: Mapping[str, ModelConfig],
        interval: float,
        stored: Mapping[str, CountCache | None],
    ) -> None:
        """`stored` holds each model's counts from before the start."""
        wheres = {name: enclosed(model.predictions.where or "1 = 1") for name, model in models.items()}
        bits = {where: 1 << index for index, where in enumerate(dict.fromkeys(wheres.values()))}
        self._bits = {name: bits[where] for name, where in wheres.items()}
        segment = " + ".join(f"CASE WHEN {where} THEN {bit} ELSE 0 END" for where, bit in bits.items())
        first_name, first = next(iter(models.items()))
        together = _with_where(
            first, _any_of([model.predictions.where or "1 = 1" for model in models.values()])
        ).model_copy(update={"split_by": Sql(sql=segment), "max_segments": _MAX_OVERLAPS})
        self._refresher = Refresher(Reader(database, first_name, together), interval, is_shared=True)
        self._cache = self._joined(stored)
        self._newest = {self._bits[name]: cache.newest for name, cache in stored.items() if cache and cache.newest}
        self._changes: dict[str, LargeChange | None] = {}
        self._unclaimed: dict[str, CountCache | ExporterError | None] = {}
        self._separate_until = NEVER
        self._lock = threading.Lock()

    def refresh(self, name: str, now: float, progress: Progress, change: LargeChange | None) -> CountCache | None:
        """Returns a model's new cache, or None if it has to refresh by itself. `change` is its own, if it has one."""
        with self._lock:
            self._changes[name] = change
            if name not in self._unclaimed and now >= self._separate_until:
                self._refresh_all(now, progress)
            result = self._unclaimed.pop(name, None)
        if isinstance(result, ExporterError):
            raise result
        return result

    def _refresh_all(self, now: float, progress: Progress) -> None:
        reader = self._refresher.reader
        try:
            cache = self._refresher.refresh(self._cache, now, progress, changes=[*filter(None, self._changes.values())])
            self._find_newest(cache)
            by_bit = {bit: self._checked_part(cache, bit) for bit in set(self._bits.values())}
        except (UnreachableError, StatementTimeoutError) as error:
            self._unclaimed = dict.fromkeys(self._bits, error)
        except ExporterError:
            log.info("%s: counted separately for now, since one of them has a fault", ", ".join(self._bits))
            reader.forget_schema()
            self._cache, self._unclaimed = None, {}
            self._separate_until = now + reader.model.recount_every
        else:
            self._cache = cache
            # No sample would show a change to a small model's rows, so between whole recounts it refreshes by itself.
            is_probed = cache.whole_recount_at != now
            self._unclaimed = {
                name: None if is_probed and by_bit[bit].rows.sum() < FEW_ROWS else by_bit[bit]
                for name, bit in self._bits.items()
            }

    def _checked_part(self, cache: CountCache, bit: int) -> CountCache:
        """Returns one model's part of the cache. It raises for anything that the model has to report by itself."""
        counts = cache.counts
        by_aggregation = sum_segments(counts.by_aggregation, lambda segment: "" if int(segment) & bit else None)
        without_time = sum(rows for segment, rows in counts.without_time.items() if int(segment) & bit)
        if counts.too_many_values or (without_time and not by_aggregation):
            raise ConfigError("the values of one model do not fit in with those of the others")
        if by_aggregation:
            span = self._refresher.timing(cache).seconds(cache.first, cache.stop, cache.refreshed)
            verify_values_and_rates(self._refresher.reader.schema, by_aggregation, *span)
        own = Counts(counts.width, by_aggregation, closed=counts.closed, without_time={"": without_time})
        return replace(cache, counts=own, newest=self._newest.get(bit))

    def _find_newest(self, cache: CountCache) -> None:
        """Notes the time of each model's latest prediction, where its last bucket has just been recounted."""
        timing, by_aggregation = self._refresher.timing(cache), cache.counts.by_aggregation
        last_buckets = {int(by_aggregation[TOTAL, segment].bucket[-1]) for segment in cache.counts.segments}
        for bucket in sorted(last_buckets):
            if cache.recounted_at[bucket - cache.first] == cache.refreshed:
                span = timing.seconds(bucket, bucket + 1, cache.refreshed)
                for segment, newest in self._refresher.reader.newest_by_segment(*span):
                    for bit in self._bits.values():
                        if int(segment) & bit:
                            self._newest[bit] = max(newest, min(self._newest.get(bit, NEVER), cache.refreshed))

    def _joined(self, stored: Mapping[str, CountCache | None]) -> CountCache | None:
        """Returns the models' stored caches as one, or None unless all were last counted with the same sample."""
        caches = {self._bits[name]: cache for name, cache in stored.items() if cache}
        if not all(stored.values()) or len({(cache.sample, cache.counts.width) for cache in caches.values()}) > 1:
            return None
        oldest = min(caches.values(), key=lambda cache: cache.refreshed)
        caches = {bit: cache.covering(oldest.first, oldest.stop) for bit, cache in caches.items()}
        # Rows that several models share are now in the cache twice. The first probe sees that, and counts afresh.
        # The models were saved at different times, so the buckets in which they differ are counted again.
        agree = np.all([cache.recounted_at == oldest.recounted_at for cache in caches.values()], axis=0)
        counts = replace(
            oldest.counts,
            by_aggregation={
                (aggregation, str(bit)): counts
                for bit, cache in caches.items()
                for (aggregation, _), counts in cache.counts.by_aggregation.items()
            },
            without_time={str(bit): sum(cache.counts.without_time.values()) for bit, cache in caches.items()},
        )
        return replace(oldest, counts=counts, recounted_at=np.where(agree, oldest.recounted_at, NEVER))
