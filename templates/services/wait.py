"""Wait until each service answers. Each is four arguments: its name, host, port and seconds.

Every manifest with a service holds this program. It has no apostrophe, so that it stays readable
inside the quotes of a shell.
"""

import socket
import sys
import time

start, words = time.monotonic(), iter(sys.argv[1:])
waiting = [(name, next(words), int(next(words)), int(next(words))) for name in words]
for name, host, port, seconds in sorted(waiting, key=lambda each: each[3]):
    service = f"the service {name} at {host}:{port}"
    print(f"dcompile: waiting up to {seconds} s for {service}", file=sys.stderr, flush=True)
    while True:
        try:
            socket.create_connection((host, port), timeout=5).close()
            break
        except OSError as error:
            if time.monotonic() - start > seconds:
                sys.exit(f"TimeoutError: {service} did not answer within {seconds} s: {error}")
            time.sleep(0.5)
