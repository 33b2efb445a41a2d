"""Converse through the proxy, and requests of any format that carry an AWS signature."""

import botocore
import pytest
from botocore.config import Config
from dialects import DIALECTS
from dialects.converse import bedrock
from histories import ALL_FORMATS, History
from recovery.talking import SIXTY_WORDS

from contextkeel import Fallback
from contextkeel.testing import Fault, Provider

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
SIGNED = {
    "authorization": "AWS4-HMAC-SHA256 Credential=AKIDMADEUP/20270101/us-east-1/bedrock/aws4_request, Signature=0"
}


def history(format="converse", steps=0):
    return History(format, model=ARN if format == "converse" else "m").user("Read on.").work(steps).request


def test_with_a_bearer_key_a_long_request_is_cut_and_a_broken_stream_goes_on(start, provider):
    provider.api_key, provider.window, provider.default_reply = "made-up-key", 3000, SIXTY_WORDS
    provider.faults = [None, Fault.cut(after_events=9)]
    client = bedrock(start(), config=Config(signature_version=botocore.UNSIGNED))
    client.meta.events.register(
        "before-send", lambda request, **_: request.headers.update(authorization="Bearer made-up-key")
    )
    events = list(client.converse_stream(**history(steps=60))["stream"])
    assert "".join(e["contentBlockDelta"]["delta"]["text"] for e in events if "contentBlockDelta" in e) == SIXTY_WORDS
    assert client.converse(**history(steps=60))["stopReason"] == "end_turn"
    assert {sent.model for sent in provider.requests} == {ARN}


def test_boto3_is_told_what_to_do_about_its_signature(start, provider):
    client = bedrock(start(budget=1500))
    for call in (client.converse, client.converse_stream):
        with pytest.raises(client.exceptions.AccessDeniedException, match=r"SigV4.*bearer.*keel\.wrap"):
            call(**history(steps=60))
    assert not provider.requests


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_under_a_signature_only_the_clients_own_bytes_go_out(start, provider, http, format):
    url = start(budget=1500, summarizer="same")

    def post(steps):
        path, body = DIALECTS[format].on_the_wire(history(format, steps), False)
        return http.post(url + path, json=body, headers=SIGNED)

    provider.faults = [Fault.overloaded()]
    small, large = post(1), post(60)
    assert small.status_code == 200 and {sent.raw for sent in provider.requests} == {small.request.content}
    assert (large.status_code, large.headers["x-amzn-errortype"]) == (403, "AccessDeniedException")
    assert "cannot sign" in large.json()["message"]


def test_a_refused_signature_is_explained_and_other_refusals_stay(start, provider):
    client = bedrock(start())
    provider.faults = [Fault(status=403, message="The request signature we calculated does not match"), Fault.auth()]
    for words in ("refused this request's SigV4 signature.*bearer", "Incorrect API key"):
        with pytest.raises(client.exceptions.AccessDeniedException, match=words):
            client.converse(**history())


def test_a_fallback_with_a_key_of_its_own_serves_a_signed_request(stack, start, provider):
    provider.faults, spare = lambda _: Fault.overloaded(), Provider(api_key="spare-key")
    fallback = Fallback("spare", base_url=stack.enter_context(spare.serve()), api_key="spare-key")
    assert bedrock(start(fallbacks=[fallback])).converse(**history())["stopReason"] == "end_turn"
    assert not any(name.startswith("x-amz") for name in spare.requests[0].headers)
