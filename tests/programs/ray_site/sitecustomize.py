"""Keep Ray's client server, which no job uses, from ending a head that is slow to start.

It gives the raylet a fixed 30 s, of which the dashboard may take all. `ray start` has no option
that leaves it out.
"""

import signal
import sys

if "ray.util.client.server" in sys.orig_argv:
    while True:
        signal.pause()
