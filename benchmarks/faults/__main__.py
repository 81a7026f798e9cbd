"""python -m benchmarks.faults [--short] [SCENARIO...]

Needs Linux, PostgreSQL's and Redis's programs, and the `dev` extra. It fails at the first promise that is broken.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.faults import embedded, fleet

SCENARIOS = {"fleet": fleet.run, "kills": embedded.run_kills, "full-disk": embedded.run_full_disk}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: {', '.join(SCENARIOS)}")
    parser.add_argument("--short", action="store_true", help="the form that CI runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown)!r}; choose from {', '.join(SCENARIOS)}")
    for name in [name for name in os.environ if name.startswith("INTARSIA_")]:
        del os.environ[name]  # they may name a real database
    print("| Scenario | Faults | Plans verified | Costs stored | Seconds |\n| --- | --- | --- | --- | --- |")
    for name in arguments.scenarios or SCENARIOS:
        folder, started = Path(tempfile.mkdtemp(prefix="intarsia-faults-")), time.monotonic()
        try:
            tally = SCENARIOS[name](folder, arguments.short)
        except BaseException as error:
            error.add_note(f"The logs are in {folder}")
            raise
        shutil.rmtree(folder)
        print(f"| {name} | {tally.faults} | {tally.plans} | {tally.costs} | {time.monotonic() - started:.0f} |")


if __name__ == "__main__":
    main()
