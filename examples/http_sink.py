#!/usr/bin/env python3
"""A sink of your own, over HTTP: prints the peak of one field on each host as it rises. It needs only Python's modules.

examples/http_sink.py http://127.0.0.1:7464 ~/.local/state/cairn/run/web-viewer.token load load1
"""

import json
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def records(server: str, token: str, stream: str) -> Iterator[dict[str, Any]]:
    """Gives a stream's records until the ranger ends the subscription."""
    url = f"{server}/api/v1/subscribe?{urllib.parse.urlencode({'stream': stream})}"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    # The token must not go to a site's web proxy. A quiet stream sends an empty line every 5 s.
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as lines:
        for line in filter(bytes.strip, lines):
            message = json.loads(line)
            if "time" in message:
                yield message
            else:
                print(message, file=sys.stderr)


def main(server: str, token_file: str, stream: str, field: str) -> None:
    peaks: dict[str, float] = {}
    for record in records(server, Path(token_file).read_text().strip(), stream):
        host, value = record["host"], record.get(field)
        if value is not None and (host not in peaks or value > peaks[host]):
            peaks[host] = value
            print(record["time"], host, value, flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit("usage: http_sink.py URL TOKEN_FILE STREAM FIELD")
    try:
        main(*sys.argv[1:])
    except urllib.error.HTTPError as refusal:
        sys.exit(json.load(refusal)["error"])
    except OSError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
