"""Times the features that JAX lacks, each against what a user would do without it.

Every figure is the best of three fresh processes with an empty compile cache. The two sides take turns.
"""

import argparse
import fnmatch

from growth import table
from peers import Peer

# For each program of features_worker.py, the package and the variant to compare with, and then ours.
COMPARISONS = {
    "hundred_sizes": (("jax", "fixed"), ("pullback", "symbolic")),
    "steady_sizes": (("pullback", "fixed"), ("pullback", "symbolic")),
    "adaptive_ode": (("jax", "equinox"), ("pullback", "while_loop")),
    "thousandth": (("pullback", "whole"), ("pullback", "part")),
    "checked_network": (("pullback", "off"), ("pullback", "on")),
    "checked_loop": (("pullback", "off"), ("pullback", "on")),
    "watched_loop": (("pullback", "off"), ("pullback", "on")),
}


def seconds(name: str, side: str, variant: str) -> float:
    with Peer(side, "features_worker.py") as peer:
        return peer.ask(name, variant)["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"among {', '.join(COMPARISONS)}")
    parser.add_argument("--rounds", type=int, default=3, help="how many processes to try for each figure")
    options, rows = parser.parse_args(), []
    for name, sides in COMPARISONS.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            rounds = [[seconds(name, *side) for side in sides] for _ in range(options.rounds)]
            before, after = map(min, zip(*rounds, strict=True))
            without, feature = (", ".join(side) for side in sides)
            row = {"program": name, "without": without, "ms without": before * 1e3, "with": feature}
            rows.append(row | {"ms with": after * 1e3, "ratio": before / after})
    if not rows:
        parser.error(f"nothing matches {options.patterns}")
    print(table(rows))


if __name__ == "__main__":
    main()
