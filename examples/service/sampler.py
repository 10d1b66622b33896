"""Answer each GET with fresh samples of a noisy linear function, as JSON."""

import argparse
import json
import random
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEIGHTS = (2.0, -3.0, 0.5)
BATCH = 32


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        inputs = [[random.gauss(0, 1) for _ in WEIGHTS] for _ in range(BATCH)]
        targets = [
            sum(w * x for w, x in zip(WEIGHTS, row, strict=True)) + random.gauss(0, 0.01)
            for row in inputs
        ]
        body = json.dumps({"inputs": inputs, "targets": targets}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *unused):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    # On every address, since the trainers are on other machines.
    server = ThreadingHTTPServer(("", parser.parse_args().port), Handler)
    print(f"serving samples on port {server.server_port}")
    server.serve_forever()
