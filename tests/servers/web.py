"""HTTP requests to loopback servers."""

import json
from urllib.request import ProxyHandler, build_opener

# A proxy named in the environment cannot reach this machine's loopback.
_opener = build_opener(ProxyHandler({}))


def fetch(url, data=None):
    with _opener.open(url, data, timeout=30) as response:
        return response.read().decode()


def fetch_json(url, data=None):
    return json.loads(fetch(url, data))
