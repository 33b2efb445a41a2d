import asyncio
from hashlib import sha256

import anthropic
import pytest
from recovery.talking import chat_history

from contextkeel import Fallback, Keel, Retry
from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Fault, Provider


def signature(body):
    return f"AWS4-HMAC-SHA256 Signature={sha256(body).hexdigest()}"


class Signing(anthropic.Anthropic):
    """Signs the body in the place where the SDKs' clients for AWS do."""

    def _prepare_request(self, request):
        assert "AWS4" not in request.headers.get("authorization", "")
        request.headers["authorization"] = signature(request.read())


class AsyncSigning(anthropic.AsyncAnthropic):
    async def _prepare_request(self, request):
        Signing._prepare_request(self, request)


@pytest.mark.parametrize("is_async", [False, True])
def test_each_body_gets_its_own_aws_signature_but_another_origin_gets_none(is_async):
    provider = Provider(faults=lambda request: Fault.overloaded() if request.model == "main" else None)
    fallbacks = [Fallback("spare", "http://other.test", api_key="spare-key")]
    keel = Keel(budget=2000, summarizer=None, retry=Retry(attempts=2), fallbacks=fallbacks, clock=InstantClock())
    kind, http_client = (AsyncSigning, provider.async_http_client) if is_async else (Signing, provider.http_client)
    client = keel.wrap(kind(api_key="k", base_url="http://provider.test", http_client=http_client()))
    reply = client.messages.create(model="main", max_tokens=50, messages=chat_history(15))
    assert (asyncio.run(reply) if is_async else reply).content[0].text == "OK."
    *primary, spare = provider.requests
    assert [(r.headers["authorization"] == signature(r.raw), r.tokens < 2000) for r in primary] == [(True, True)] * 2
    assert "authorization" not in spare.headers
