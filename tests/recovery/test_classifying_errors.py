import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextkeel import classify
from contextkeel.recovery import Kind

SIZES = [
    (400, "Prompt is too long: 70001 tokens > 65536 maximum", "context_overflow", 65536, 70001),
    (400, "Your conversation of 90,000 tokens is over the 64,000-token limit", "context_overflow", 64000, 90000),
    (400, "The context window is 32k tokens, got 50000", "context_overflow", 32000, 50000),
    (400, "输入长度超过模型最大上下文长度 32768 tokens，当前输入 40123 tokens", "context_overflow", 32768, 40123),
    (400, "请求的token数量为70000，超过了最大限制65536", "context_overflow", 65536, 70000),
    (400, "输入内容过长，请缩短后重试", "context_overflow", None, None),
    (500, "Input length (9000) exceeds the allowed length (8000 tokens)", "context_overflow", 8000, 9000),
    (413, "The request body is too large. Max size: 8000 tokens.", "context_overflow", 8000, None),
    (400, "Prompt too long: the context length is exceeded by 512 tokens", "context_overflow", None, None),
    (400, "Your request used 9000 tokens, but the limit is 8192", "context_overflow", 8192, 9000),
    (400, "该模型最大支持 8192 个 token，您的请求包含 9000 个 token", "context_overflow", 8192, 9000),
    (400, "Request too large for this model: 9000 tokens, limit 8192", "context_overflow", 8192, 9000),
    (400, "Prompt (length 9000) is longer than the maximum model length of 8192", "context_overflow", 8192, 9000),
    (400, "Input exceeds the 1M token context window", "context_overflow", 1_000_000, None),
    (400, "Invalid 'messages': array too long. The maximum length is 2048.", "context_overflow", None, None),
    (400, "Context window exceeded (1039)", "context_overflow", None, None),
    (
        400,
        "Maximum context length is 900 tokens (800 in the messages, 200 in the completion)",
        "output_budget",
        900,
        800,
    ),
    (400, "max_tokens is too large for the context: (4096 > 8192 - 5000)", "output_budget", 8192, 5000),
    (400, "The valid range of max_tokens is [1, 8192]", "output_budget", None, None),
    (429, "Tokens per minute: limit 6000, requested 9000", "request_exceeds_rate", 6000, 9000),
    (
        429,
        "This request needs 12,000 tokens but your limit is 8,000 tokens per minute",
        "request_exceeds_rate",
        8000,
        12000,
    ),
    (429, "Tokens per minute: limit 6000, used 5000, requested 2000. Reduce the prompt.", "rate_limit", None, None),
    (429, "Tokens per minute (actual/limit): 50000/9000", "request_exceeds_rate", 9000, 50000),
    (429, "Too many requests. Tokens per minute (actual/limit): 9500/9000", "rate_limit", None, None),
    (429, "Requests per minute: 301/300. Tokens per minute: 10/9000", "rate_limit", None, None),
    (400, "Input token limit exceeded: 9000/8192", "context_overflow", 8192, 9000),
    (400, "Context length exceeded: 9000 tokens used, 8192 allowed", "context_overflow", 8192, 9000),
    (400, "We take up to 8192 tokens, but 9000 were sent", "context_overflow", 8192, 9000),
    (400, "The maximum context length of llama-3.1 is 8192. You sent 9000 tokens", "context_overflow", 8192, 9000),
    (400, "Prompt length must be in [1, 8192], got 9000", "context_overflow", 8192, 9000),
    (400, "Prompt and completion tokens (9000) exceed the context window (8192)", "context_overflow", 8192, 9000),
    (400, "max tokens of 64000 exceeded", "context_overflow", 64000, None),
    (400, "max_tokens of 64000 exceeded the model's maximum", "output_budget", None, None),
    (
        400,
        "Exceeded: a prompt of 300 tokens plus a 4000-token reply budget, context limit 4096",
        "output_budget",
        4096,
        300,
    ),
    (400, "max_tokens=9000 is greater than max_model_len=8192", "output_budget", 8192, None),
    (400, "Malformed input request: max_gen_len: 9000 is not less or equal to 2048", "output_budget", None, None),
]
KINDS = [
    (413, "<html><title>413 Request Entity Too Large</title></html>", "payload_too_large"),
    (400, "Payload size exceeds the limit: 20971520 bytes.", "payload_too_large"),
    (429, "您的请求过于频繁，请稍后再试", "rate_limit"),
    (403, "用户额度不足，请充值", "quota"),
    (400, "Your credit balance is too low.", "quota"),
    (403, "Quota exceeded.", "quota"),
    (429, "You exceeded your current quota. Please retry in 12s.", "rate_limit"),
    (429, "Daily limit reached for free models", "quota"),
    (429, "当前分组负载已饱和", "overloaded"),
    (500, "Post: context deadline exceeded", "timeout"),
    (504, "", "timeout"),
    (502, "<h1>Bad Gateway</h1>", "server_error"),
    (200, "something broke while generating", "server_error"),
    (400, "The API key has expired.", "auth"),
    (400, "模型不存在", "model_unavailable"),
    (400, "No tool output found for function call call_1.", "invalid_history"),
    (500, "Template error: roles must alternate", "invalid_history"),
    (400, "输入可能包含敏感内容", "content_filter"),
    (403, "The content violates our guidelines (API key ID: 7)", "content_filter"),
    (400, "max_tokens must be greater than thinking.budget_tokens", "bad_request"),
    (400, "messages[1].tool_calls[0].id: string too long, maximum length 40", "bad_request"),
    (400, "Tool names are case-sensitive", "bad_request"),
    (400, "Unknown parameter: 'rate_limit'.", "bad_request"),
    (400, "Invalid schema for function 'authenticate_user'", "bad_request"),
    (503, "Authentication service temporarily unavailable", "overloaded"),
    (502, "<script>authenticate()</script>Bad gateway", "server_error"),
    (504, "The prompt took too long to process", "timeout"),
    (429, "Your account is not active, please check your billing details", "quota"),
    (429, "您的套餐已到期", "quota"),
    (400, "A function response turn comes immediately after a function call turn", "invalid_history"),
    (400, "user 和 assistant 必须交替出现", "invalid_history"),
    (500, "Unexpected error while processing a tool call", "server_error"),
    (400, "logit_bias token 300000 is out of the vocabulary, max 151643", "bad_request"),
    (403, "Your free trial has ended.", "quota"),
    (400, "input_too_large", "context_overflow"),
    (400, "max_output_tokens is capped at 2048", "output_budget"),
    (400, "max_tokens must be greater than 15", "bad_request"),
    (400, "The length of the body must be at most 6000000", "payload_too_large"),
    (400, "The length of a name must be at most 64", "bad_request"),
    (429, "You exceeded your current quota: https://example.com/error-codes#token-limit", "rate_limit"),
    (400, "Bad role: https://example.com/guide#authentication", "bad_request"),
    (403, "The text was flagged. No credits were spent.", "content_filter"),
    (412, "Suspended: the spending limit was reached", "quota"),
    (400, "That model doesn't exist", "model_unavailable"),
    (404, "Access denied: this is a legacy model", "model_unavailable"),
    (500, "Failed to load the model", "model_unavailable"),
    (400, "The worker crashed", "server_error"),
    (400, "The tool result doesn't match a call", "invalid_history"),
    (400, "A history that ends with an assistant turn is refused", "invalid_history"),
    (400, "Tool 'get_rate_limit' is declared twice", "bad_request"),
    (400, "Duplicate function name: check_moderation", "bad_request"),
    (400, "Invalid tool name `get_api_key`", "bad_request"),
    (400, "Tool 'load_model' not found", "bad_request"),
    (400, 'The choice "isBusy_or_overloaded" names nothing that was declared', "bad_request"),
    (400, "tools.0.properties.usage_limit: a type is required", "bad_request"),
    (400, "get_rate_limit was never declared", "bad_request"),
    (400, "工具 get_rate_limit 重复", "bad_request"),
    (400, "This model does not support concurrent calls", "bad_request"),
    (400, "Upstream said {'code': 'content_filter'}", "content_filter"),
    (400, "Upstream said 'rate_limit_exceeded'", "rate_limit"),
    (500, "authentication service timeout", "timeout"),
    (502, "The moderation backend returned nothing", "server_error"),
    (500, "Could not read the usage limit: database unreachable", "server_error"),
    (500, "Upstream: invalid API key", "auth"),
    (None, "Connection reset by peer", "connection"),
    (None, "The read operation timed out", "timeout"),
]


def envelopes(message):
    error = {"error": {"message": message, "request_id": "req_4096"}}
    return [message, message.encode(), error, json.dumps(error), [error], {"metadata": {"raw": json.dumps(error)}}]


@pytest.mark.parametrize(("status", "message", "kind", "limit", "used"), SIZES)
def test_stated_sizes_are_read_in_any_envelope(status, message, kind, limit, used):
    for body in envelopes(message):
        failure = classify(status, {}, body)
        assert (failure.kind, failure.limit, failure.used) == (kind, limit, used)


@pytest.mark.parametrize(("status", "message", "kind"), KINDS)
def test_each_kind_is_recognised_in_any_envelope(status, message, kind):
    assert {classify(status, None, body).kind for body in envelopes(message)} == {kind}


@pytest.mark.parametrize(
    ("status", "message", "limits"),
    [
        (
            402,
            "More credits, or fewer max_tokens: you requested up to 9000 tokens but can only afford 700",
            (700, 0, 0),
        ),
        (402, "Your balance of $0.20 covers 1,500 output tokens", (1500, 0, 0)),
        (403, "Insufficient balance. Lower max_tokens to 900.", (900, 0, 0)),
        (402, "余额不足，max_tokens 为 8000，当前余额最多支持 600", (600, 0, 0)),
        (402, "Insufficient credits: max_tokens of 9000 needs 50 credits", (0, 0, 0)),
        (402, "Your credit allows 4000 prompt tokens", (0, 0, 0)),
        (400, "At most 5 image(s) may be provided", (0, 5, 0)),
        (400, "Error code: 400 - 620 images were sent, exceeding the maximum of 500", (0, 500, 0)),
        (400, "Too much media: 0 document pages + 107 images > 100", (0, 100, 0)),
        (400, "Image count 5 exceeds limit 4", (0, 4, 0)),
        (500, "Too many files in the message. Max is 16.", (0, 16, 0)),
        (400, "单次请求最多支持10张图片，当前12张", (0, 10, 0)),
        (400, "图片数量超过限制（8）", (0, 8, 0)),
        (400, "1 image exceeds the maximum of 5 MB", (0, 0, 0)),
        (400, "The image's width must be at most 8000", (0, 0, 0)),
        (400, "Invalid 'messages': array too long. Its maximum length is 2048, but got 2050.", (0, 0, 2048)),
        (400, "messages: Too big: expected array to have <=100 items", (0, 0, 100)),
        (400, "A request may hold no more than 200 messages", (0, 0, 200)),
        (400, "消息条数不能超过 50", (0, 0, 50)),
        (400, "messages[3].tool_calls: at most 128 items", (0, 0, 0)),
        (400, "Your 12 messages exceed the context of 8192", (0, 0, 0)),
        (400, "Too many cache marks: at most 4, found in 5 messages", (0, 0, 0)),
        (400, "With 12 images, the prompt is longer than the maximum model length of 8192", (0, 0, 0)),
        (402, "You can only afford 700 tokens", (700, 0, 0)),
        (429, "The limit is 50 messages", (0, 0, 0)),
    ],
)
def test_a_limit_that_we_could_meet_is_read(status, message, limits):
    for body in envelopes(message):
        failure = classify(status, {}, body)
        assert (failure.max_output or 0, failure.max_media or 0, failure.max_messages or 0) == limits


def test_the_field_that_an_error_points_to_does_not_decide():
    assert classify(400, {}, {"error": {"message": "Wrong type", "param": "rate_limit"}}).kind == "bad_request"
    assert classify(422, {}, {"detail": [{"msg": "Wrong type", "loc": ["body", "moderation"]}]}).kind == "bad_request"


def test_numbers_and_a_status_may_stand_in_fields_alone():
    body = {"error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 900, "n_ctx": 512}}
    failure = classify(200, {}, body)
    assert (failure.kind, failure.limit, failure.used) == ("context_overflow", 512, 900)
    assert classify(200, {}, {"error": {"code": 429, "message": "Provider error"}}).kind == "rate_limit"


@pytest.mark.parametrize(
    ("rule", "message", "kind", "max_output"),
    [
        ("less_than_equal", "Input should be less than or equal to 2048", "output_budget", 2048),
        ("greater_than_equal", "Input should be greater than or equal to 1", "bad_request", None),
    ],
)
def test_a_validation_error_about_the_cap_is_not_about_the_input(rule, message, kind, max_output):
    failure = classify(422, {}, {"detail": [{"type": rule, "loc": ["body", "max_tokens"], "msg": message}]})
    assert (failure.kind, failure.limit, failure.max_output) == (kind, None, max_output)


def test_an_exception_can_be_the_body():
    assert classify(None, {}, httpx2.ReadTimeout("")).kind == "timeout"
    assert classify(None, {}, httpx2.ConnectError("refused")).kind == "connection"


def test_an_echo_of_the_request_is_not_read_as_the_error():
    body = {"detail": [{"msg": "Field required", "input": "My prompt is too long and my balance insufficient"}]}
    assert classify(422, {}, body).kind == "bad_request"


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"Retry-After": "7"}, "", 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, "", 1.5),
        ({"retry-after": "1", "retry-after-ms": "0"}, "", 1),
        ({"retry-after": "nan"}, "", None),
        ({"retry-after": "99999999"}, "", None),
        ({"retry-after": "1700000000000"}, "", 0),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "12"}, "", 12),
        ({"retry-after": "soon"}, "Try again in 1m30.5s", 90.5),
        ({}, "Try again in 250ms", 0.25),
        ({}, "请在20秒后重试", 20),
        ({}, "太快了，2分钟后再试", 120),
        ({}, "Retry in about a minute", 60),
        ({}, {"details": [{"retryDelay": "48s"}]}, 48),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"}, "", 360),
    ],
)
def test_the_wait_is_read_from_headers_or_body(headers, body, seconds):
    assert classify(429, headers, body).retry_after == seconds


def test_the_wait_may_be_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert classify(503, {"retry-after": date}, "").retry_after == pytest.approx(3600, abs=120)


@pytest.mark.parametrize("per_second", [1, 1000])
@pytest.mark.parametrize("name", ["retry-after", "x-ratelimit-reset"])
def test_the_wait_may_be_a_time_since_1970(name, per_second):
    headers = {"x-ratelimit-remaining": "0", name: str(int(datetime.now(UTC).timestamp() + 3600) * per_second)}
    assert classify(429, headers, "").retry_after == pytest.approx(3600, abs=120)


@pytest.mark.parametrize("piece", ["9", "<", "[", "prompt input tokens ", "1 > ", "上下文"])
def test_a_huge_body_is_classified_by_its_two_ends(piece):
    assert classify(400, {}, piece * 1_000_000 + " | insufficient balance").kind in ("quota", "context_overflow")


json_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.sampled_from([row[1] for row in SIZES + KINDS]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=8), values, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.none() | st.integers(100, 599), st.text(), json_values | st.binary())
def test_anything_gets_a_kind(status, retry_after, body):
    failure = classify(status, {"retry-after": retry_after}, body)
    assert failure.kind in Kind
    assert failure.retry_after is None or failure.retry_after >= 0


@pytest.mark.parametrize(
    ("status", "name", "message", "kind"),
    [
        (400, "ThrottlingException", "Rate exceeded", "rate_limit"),
        (400, "ServiceQuotaExceededException", "You are above the service quota of your account.", "rate_limit"),
        (403, "AccessDeniedException", "User: arn:aws:iam::1:role/throttle-test may not do this", "auth"),
        (400, "ValidationException", "Calling this with on-demand throughput isn’t supported.", "model_unavailable"),
        (400, "ValidationException", "The guardrail identifier does not exist.", "bad_request"),
        (400, "ValidationException", "The content field at messages.3 is empty.", "invalid_history"),
        (200, "modelStreamErrorException", "Model produced an invalid sequence.", "server_error"),
        (200, "serviceUnavailableException", "Bedrock cannot do this now.", "overloaded"),
        (200, "throttlingException", "Too many tokens.", "rate_limit"),
        (200, "validationException", "Input is too long for requested model.", "context_overflow"),
    ],
)
def test_aws_names_its_errors_in_a_header_or_in_a_frame(status, name, message, kind):
    if status == 200:
        assert classify(status, {}, {"error": {"type": name, "message": message}}).kind == kind
    else:
        assert classify(status, {"X-Amzn-ErrorType": f"{name}:http://aws.test/"}, {"message": message}).kind == kind
