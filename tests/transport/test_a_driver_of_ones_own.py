import json
from functools import partial

import httpx2
import pytest

from contextkeel import Fallback, Keel, Retry
from contextkeel.exchange.request import ClientRequest
from contextkeel.formats import FORMATS
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Fault, Provider
from contextkeel.transport.links import HttpxLink
from contextkeel.transport.sync_driver import Driver


@pytest.mark.parametrize("stall", [Fault.stall(), Fault.stall(after_bytes=20)])
def test_a_hung_whole_reply_is_left_for_the_fallback_when_the_clients_timeout_is_unknown(stall):
    provider = Provider(faults=lambda request: stall if request.model == "main" else None)
    keel = Keel(retry=Retry(first_token_s=0.3), fallbacks=[Fallback("spare")], clock=InstantClock())
    body = json.dumps({"model": "main", "messages": [{"role": "user", "content": "Hello"}]}).encode()
    with provider.serve() as url, httpx2.Client(timeout=None, verify=False) as client:
        call = ClientRequest(format=FORMATS["chat"], url=f"{url}/v1/chat/completions", headers={}, body=body)
        new_link = partial(HttpxLink, httpx2, client, client.build_request("POST", call.url), {}, None)
        [respond] = Driver(new_link).outputs(keel.exchange(call))
    assert (respond.status, [request.model for request in provider.requests]) == (200, ["main", "main", "spare"])
