#!/usr/bin/env python3
"""Sends a made-up solver's progress to the `app` spy called `solver`. It needs only Python's own modules.

CAIRN_SOCKET=/run/cairn/socket examples/emit.py
"""

import json
import os
import socket


class Patrol:
    """A connection to the patrol on this node."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(5)
        self.socket.connect(os.environ.get("CAIRN_SOCKET", "/run/cairn/socket"))
        self.answers = self.socket.makefile(encoding="utf-8")

    def emit(self, stream: str, **fields: object) -> bool:
        """Sends a record. Gives False if it was dropped, because the spy is off or its limit is passed."""
        self.socket.sendall(json.dumps({"stream": stream, **fields}).encode() + b"\n")
        answer = json.loads(self.answers.readline())
        if answer["status"] == "refused":
            raise ValueError(answer["why"])
        return bool(answer["status"] == "taken")


if __name__ == "__main__":
    patrol = Patrol()
    taken = sum(patrol.emit("solver", step=step, residual=0.5**step) for step in range(10))
    print(f"{taken} of 10 records were taken")
