"""`BENCH_SCALE=0.1` makes every benchmark a tenth as long, to see that it works."""

import os

SCALE = float(os.environ.get("BENCH_SCALE", "1"))


def scaled(count):
    return max(1, round(count * SCALE))
