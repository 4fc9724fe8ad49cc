"""When and how the slow tallies are counted: features and the baseline."""

from collections.abc import Mapping

from exporter.config.model import Model
from exporter.counts.counts import Counts, Profile
from exporter.durations import HOUR
from exporter.source.profile import count_profile
from exporter.source.reader import Progress, Reader


def profile_every(model: Model) -> int:
    """Often enough that even the shortest window is mostly current."""
    return model.features_every or max(1, min(6 * HOUR, model.windows[0].seconds // 4))


def take_profile(
    reader: Reader, counts: Counts, starts: Mapping[str, int], stop: int, progress: Progress | None = None
) -> Profile | None:
    """For windows that run from `starts` up to `stop`, or None for a model with neither features nor baseline."""
    model = reader.model
    if not model.features and not model.baseline:
        return None
    withheld = {tally.attribute for tally in counts.crowded}
    attributes = [name for name in model.groupings if name not in withheld]
    edges = [*sorted(set(starts.values())), stop]
    sheets, baseline, crowded = count_profile(reader, attributes, edges, progress)
    spans = {name: (edges.index(start), len(edges) - 1) for name, start in starts.items()}
    return Profile(stop, sheets, spans, baseline, crowded)
