"""python -m benchmarks.alarms [--scale FRACTION] [--seed N] [SECTION ...]"""

import argparse
import sys
import time
import zlib

import numpy as np

from benchmarks.alarms.cost import cost
from benchmarks.alarms.detection import clearing, low_volume, steps
from benchmarks.alarms.false_alarms import false_alarms
from benchmarks.alarms.intervals import intervals
from benchmarks.alarms.loops import loops
from benchmarks.alarms.other_rules import other_rules
from benchmarks.alarms.outcomes import outcomes
from benchmarks.alarms.people import not_panels, people_power, repeated_people
from benchmarks.alarms.ramps import ramps
from benchmarks.alarms.worsening import worsening

SECTIONS = {
    section.__name__: section
    for section in (
        false_alarms,
        other_rules,
        steps,
        low_volume,
        clearing,
        ramps,
        loops,
        outcomes,
        intervals,
        repeated_people,
        people_power,
        not_panels,
        worsening,
        cost,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.alarms")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    for name in options.sections or SECTIONS:
        began = time.process_time()
        # Seeded by name, so that a section gives the same figures when it runs alone.
        rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
        print(SECTIONS[name](rng, options.scale), flush=True)
        print(f"{name}: {time.process_time() - began:.0f} s of CPU", file=sys.stderr)


if __name__ == "__main__":
    main()
