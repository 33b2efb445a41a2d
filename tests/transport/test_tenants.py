import contextvars
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from recovery.talking import chat_history, sdk_client

from contextkeel import Keel, SettingsError

LONG = {"model": "main", "messages": chat_history(15)}
HEADER = "x-contextkeel-tenant"


@pytest.fixture
def events():
    return []


@pytest.fixture
def keel(events):
    return Keel(budget=2000, summarizer=None, on_event=events.append)


@pytest.fixture
def bare(provider):
    return sdk_client("chat", "http://provider.test", http_client=provider.http_client())


@pytest.mark.parametrize("route", ["inside", "around", "dependency", "bound"])
def test_a_fastapi_stream_keeps_its_tenant(route, keel, bare, events):
    app = FastAPI()

    def talk(client):
        yield "thinking "
        yield client.chat.completions.create(**LONG).choices[0].finish_reason

    def scoped_client():
        with keel.scope(tenant="acme"):
            yield keel.wrap(bare)

    @app.get("/inside")
    def inside():
        def scoped():
            with keel.scope(tenant="acme"):
                yield from talk(keel.wrap(bare))

        return StreamingResponse(scoped())

    @app.get("/around")
    def around():
        with keel.scope(tenant="acme"):
            return StreamingResponse(talk(keel.wrap(bare)))

    @app.get("/dependency")
    def dependency(client: Annotated[object, Depends(scoped_client)]):
        return StreamingResponse(talk(client))

    @app.get("/bound")
    def bound():
        return StreamingResponse(talk(keel.wrap(bare, tenant="acme")))

    assert TestClient(app).get(f"/{route}").text == "thinking stop"
    assert {event.tenant for event in events} == {"acme"}
    assert [keel.forget(tenant).cuts_in_memory > 0 for tenant in ("globex", "acme", "acme")] == [False, True, False]


def test_the_header_outranks_the_binding_which_outranks_the_scope(keel, bare, provider, events):
    def tenant_of(client, **options):
        client.chat.completions.create(**LONG, **options)
        return events[-1].tenant

    with keel.scope(tenant="first"):
        loose, bound = keel.wrap(bare), keel.wrap(bare, tenant="bound")
    http = keel.http_client(provider.http_client(), tenant="http")
    framework = sdk_client("chat", "http://provider.test", http_client=http)
    with keel.scope(tenant="now"):
        assert [*map(tenant_of, (loose, bound, keel.wrap(bound), framework))] == ["now", "bound", "bound", "http"]
        assert tenant_of(bound, extra_headers={HEADER: "call"}) == "call"
    assert tenant_of(loose) == "first"
    assert not any(HEADER in request.headers for request in provider.requests)


def test_a_scope_that_is_left_elsewhere_ends_where_it_began_and_disturbs_no_other(keel):
    def scoped():
        with keel.scope(tenant="acme"):
            yield

    def tenant():
        events = []
        Keel(budget=2000, on_event=events.append).fit(LONG)
        return events[0].tenant

    began, generator = contextvars.copy_context(), scoped()
    began.run(next, generator)
    assert began.run(tenant) == "acme"
    with keel.scope(tenant="globex"):
        generator.close()
        assert (began.run(tenant), tenant()) == ("", "globex")


def test_forget_says_what_it_deleted(bare, tmp_path):
    keel = Keel(store=tmp_path / "store")
    with keel.run("job", tenant="acme") as run:
        run.complete(bare, model="main", prompt="Hello")
    assert str(keel.forget("acme")).startswith("Deleted 1 run(s)")
    assert str(keel.forget("acme")) == "Deleted 0 run(s), 0 stored cut(s) and limit(s), and 0 cut(s) in memory."


def test_a_tenant_must_be_text(keel, bare):
    with pytest.raises(SettingsError, match="not int"):
        keel.wrap(bare, tenant=7)
