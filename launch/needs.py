"""Reads the output of `anon-jax plan --json`, and prints three words for the launchers.

They are the downloads in whole GB, a gated model or -, and the extras, each after a comma.
"""

import json
import math
import sys

plan = json.load(sys.stdin)
extras = "".join(f",{extra}" for extra in plan["extras"])
print(math.ceil(plan["download_gb"]), next(iter(plan["gated"]), "-"), extras)
