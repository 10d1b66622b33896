"""Print shell lines that export secrets, given as VARIABLE=ADDRESS. A cloud's file follows this.

The manifest holds both, without comments and docstrings. They have no apostrophe, so that they
stay readable inside a shell's quotes.
"""

import json
import shlex
import sys
import time
from urllib import error, request


def call(url, headers, data=None, local=False):
    """Return a JSON answer. A token's source is local, and must not be asked through a proxy."""
    opener = request.build_opener(request.ProxyHandler({} if local else None))
    pauses = [8, 4, 2, 1]
    while True:
        try:
            return json.load(opener.open(request.Request(url, data, headers), timeout=20))
        except OSError as fault:
            status = getattr(fault, "code", 500)
            if not pauses or (status < 500 and status != 429):
                raise
        time.sleep(pauses.pop())


def export(fetch, needs):
    for word in sys.argv[1:]:
        variable, address = word.split("=", 1)
        try:
            value = fetch(address)
            if b"\0" in value:
                raise OSError("its value holds a NUL, which no variable can")
        except Exception as fault:
            # Of an error about the text of an answer or a header, the words may hold a value.
            why = str(fault) if isinstance(fault, OSError) else type(fault).__name__
            why = f"{fault} is missing" if isinstance(fault, KeyError) else why
            if isinstance(fault, error.HTTPError):
                why += " " + " ".join(fault.read(300).decode(errors="replace").split())
            sys.exit(f"the secret {variable} cannot be read from {address}: {why}\n{needs}")
        quoted = shlex.quote(value.decode("latin-1"))
        sys.stdout.buffer.write(f"export {variable}={quoted}\n".encode("latin-1"))
