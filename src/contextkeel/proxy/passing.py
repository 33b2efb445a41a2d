"""Carries a request and its response unchanged, as they arrive."""

from collections.abc import Mapping

from aiohttp import ClientSession, web

from contextkeel.effects import LinkError
from contextkeel.proxy.answer import ClientResponse
from contextkeel.proxy.upstream import Link, check_not_redirected, unreachable


async def pass_on(
    session: ClientSession, answer: ClientResponse, method: str, url: str, headers: Mapping[str, str], body: object
) -> web.StreamResponse:
    link = Link(session, decompress=False)
    try:
        head = await link.start(method, url, headers, body)
        check_not_redirected(head.status, head.headers)
        response = await answer.begin(head.status, head.headers)
        while chunk := await link.read():
            await answer.write(chunk)
    except LinkError as error:
        raise unreachable(error, worth_retrying=True) from None  # we made one attempt, so the client's own may follow
    finally:
        await link.close()
    return response
