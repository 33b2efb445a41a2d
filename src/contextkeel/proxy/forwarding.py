"""The two ways to the upstream: through the exchange, or unchanged and as the bytes arrive."""

from collections.abc import Callable, Mapping
from contextlib import aclosing

from aiohttp import ClientSession, web

from contextkeel.effects import Headers, LinkError, Respond
from contextkeel.exchange.request import ClientRequest, is_signed
from contextkeel.formats.reply import error_message
from contextkeel.keel import Keel
from contextkeel.proxy.answer import Answer
from contextkeel.proxy.refusal import Refusal
from contextkeel.proxy.signed import SignedLink
from contextkeel.proxy.upstream import AiohttpLink, check_not_redirected, unreachable
from contextkeel.recovery.failure import Kind
from contextkeel.transport.async_driver import AsyncLink, drive


async def protect(
    keel: Keel,
    asked: ClientRequest,
    session: ClientSession,
    answer: Answer,
    on_accepted: Callable[[bytes], object] | None,
) -> web.StreamResponse:
    silence_s = max(keel.settings.retry.first_token_s, asked.read_timeout_s or 0)
    response: web.StreamResponse

    def new_link() -> AsyncLink:
        link = AiohttpLink(session, silence_s, on_accepted=on_accepted)
        return SignedLink(link, asked) if is_signed(asked.headers) else link

    try:
        async with aclosing(drive(keel.exchange(asked), new_link)) as outputs:
            async for output in outputs:
                if isinstance(output, bytes):
                    await answer.write(output)
                else:
                    response = await _respond(output, answer)
    except LinkError as error:
        raise unreachable(error, worth_retrying=False) from None
    return response


async def pass_on(
    session: ClientSession, answer: Answer, method: str, url: str, headers: Mapping[str, str], body: object
) -> web.StreamResponse:
    link = AiohttpLink(session, decompress=False)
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


async def _respond(respond: Respond, answer: Answer) -> web.StreamResponse:
    check_not_redirected(respond.status, respond.headers)
    headers = _without_foreign_cookies(respond.headers)
    if respond.body is None:
        return await answer.begin(respond.status, headers)
    if answer.has_begun:
        kind = dict(headers).get("x-contextkeel-failure", Kind.SERVER_ERROR.value)
        code = "context_length_exceeded" if kind == Kind.CONTEXT_OVERFLOW else kind
        raise Refusal(respond.status, code, error_message(respond.body))
    return await answer.send_whole(respond.status, headers, respond.body)


def _without_foreign_cookies(headers: Headers) -> Headers:
    """The client would send a fallback's cookies back with its next request, which goes to the primary."""
    from_fallback = any(name == "x-contextkeel-model" for name, _ in headers)
    return [pair for pair in headers if pair[0] != "set-cookie"] if from_fallback else headers
