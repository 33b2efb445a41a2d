import httpx2
import pytest
from recovery.talking import Talk


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def connect(provider, format):
    """Gives a wrapped SDK client that reaches `provider` in this process, as if it were a hosted one."""

    def connect(*, timeout=600, **settings):
        http = httpx2.Client(transport=provider.transport())
        return Talk(
            format, "https://provider.test", client_options={"http_client": http, "timeout": timeout}, **settings
        )

    return connect
