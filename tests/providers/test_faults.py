"""Each kind of fault, on each codec."""

import json
import random
from contextlib import suppress

import msgspec
import pytest
from providers.formats import Heard, Says, answer, both_ways, every_format, model_at
from support import Request, Response

from journeyman import Agent, Limits, ModelCall, Settings
from journeyman import errors as e
from journeyman.messages import User
from journeyman.model import Reply
from journeyman.models import OpenAIChat

pytestmark = pytest.mark.usefixtures("no_backoff")
PAYS = Says("On it.", [("pay", {"amount": 1250})], "Hmm.")


def altered(says, change):
    def respond(request):
        response = says(request)
        response.chunks = change(response.chunks)
        return response

    return respond


def frame(format, value):
    return (
        f"{json.dumps(value)}\n".encode()
        if format == "ollama"
        else f"data: {json.dumps(value)}\n\n".encode()
    )


def asking(model):
    return model.complete(ModelCall(model, [User("Go.")], listener=Heard()))


@every_format
@pytest.mark.parametrize("reset", [False, True])
async def test_a_stream_cut_anywhere_before_its_end_is_no_reply(server, format, reset):
    model = model_at(server, format)
    server.reply(PAYS)
    assert (await asking(model)).message.calls[0].arguments == {"amount": 1250}
    whole = PAYS(server.requests[0])
    data = b"".join(whole.chunks[:-2] if format == "chat" else whole.chunks).rstrip()
    for end in [*range(0, len(data), len(data) // 40), len(data) - 1]:
        server.reply(Response(headers=whole.headers, chunks=[data[:end]], reset=reset))
        with pytest.raises(e.Unavailable):
            await asking(model)


@every_format
async def test_a_call_in_a_broken_stream_runs_once_after_the_retry(server, format, pay, paid):
    cut = altered(PAYS, lambda chunks: chunks[: -3 if format == "chat" else -1])
    server.reply(cut, PAYS, Response("<h1>Bad gateway</h1>", 502), Says("Paid 1250 €."))
    assert await answer(Agent(model_at(server, format), tools=[pay]), stream=True) == "Paid 1250 €."
    assert paid == [1250]


@every_format
@both_ways
async def test_a_reply_cut_by_the_token_limit_is_neither_run_nor_returned(
    server, format, stream, pay, paid
):
    server.reply(
        Says(calls=[("pay", {"amount": 12})], stop="length"), Says("The tot", stop="length")
    )
    server.reply(Says(), Says("Nothing."))
    agent = Agent(model_at(server, format), tools=[pay], limits=Limits(retries=3))
    assert (await answer(agent, stream=stream), paid) == ("Nothing.", [])


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic", "gemini"])
@both_ways
async def test_a_filtered_reply_raises(server, format, stream):
    server.reply(Says("Well,", stop="refusal"))
    with pytest.raises(e.Refused):
        await answer(Agent(model_at(server, format)), stream=stream)


def error(**fields):
    return {"error": {"message": "No.", **fields}}


@pytest.mark.parametrize(
    ("format", "event", "kind"),
    [
        ("chat", error(code=502), e.Unavailable),
        ("responses", {"type": "error", "code": "server_error", "message": "No."}, e.Unavailable),
        ("responses", {"type": "error", **error(code="insufficient_quota")}, e.QuotaSpent),
        (
            "responses",
            {"type": "response.failed", "response": error(code="rate_limit_exceeded")},
            e.RateLimited,
        ),
        (
            "responses",
            {"type": "response.failed", "response": error(code="context_length_exceeded")},
            e.ContextOverflow,
        ),
        ("responses", {"type": "response.failed", "response": error(code="bio_policy")}, e.Refused),
        ("anthropic", {"type": "error", **error(type="overloaded_error")}, e.Unavailable),
        ("anthropic", {"type": "error", **error(type="invalid_request_error")}, e.ModelError),
        ("gemini", error(code=503, status="UNAVAILABLE"), e.Unavailable),
        ("gemini", error(code=429, status="RESOURCE_EXHAUSTED"), e.RateLimited),
        ("ollama", {"error": "No."}, e.Unavailable),
    ],
)
async def test_an_error_inside_a_stream_has_its_type_and_words(server, format, event, kind):
    server.reply(
        altered(Says("Half an answer"), lambda chunks: [*chunks[:3], frame(format, event)])
    )
    with pytest.raises(e.ModelError, match=r"No\.") as caught:
        await asking(model_at(server, format))
    assert type(caught.value) is kind


DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]


@pytest.mark.parametrize(
    ("format", "status", "body", "kind"),
    [
        ("responses", 401, error(code="invalid_api_key"), e.BadKey),
        ("responses", 429, error(code="project_spend_limit_exceeded"), e.QuotaSpent),
        ("responses", 400, error(code="context_length_exceeded"), e.ContextOverflow),
        ("responses", 400, error(code="model_not_found"), e.UnknownModel),
        ("anthropic", 401, error(type="authentication_error"), e.BadKey),
        ("anthropic", 400, error(message="Your credit balance is too low"), e.QuotaSpent),
        (
            "anthropic",
            429,
            error(details={"error_code": "enforced_spend_limit_reached"}),
            e.QuotaSpent,
        ),
        ("anthropic", 400, error(message="prompt is too long: 9 tokens > 8"), e.ContextOverflow),
        ("anthropic", 404, error(type="not_found_error"), e.UnknownModel),
        (
            "anthropic",
            200,
            {"content": [], "stop_reason": "model_context_window_exceeded"},
            e.ContextOverflow,
        ),
        ("gemini", 400, error(details=[{"reason": "API_KEY_INVALID"}]), e.BadKey),
        ("gemini", 429, error(details=DAILY), e.QuotaSpent),
        ("gemini", 429, error(details=[{"retryDelay": "900s"}]), e.RateLimited),
        ("gemini", 400, error(message="The input token count (9) exceeds"), e.ContextOverflow),
        ("gemini", 404, error(status="NOT_FOUND"), e.UnknownModel),
        ("gemini", 200, {"promptFeedback": {"blockReason": "OTHER"}}, e.Refused),
        ("ollama", 404, {"error": "model 'qwen3' not found"}, e.UnknownModel),
    ],
)
async def test_what_asking_again_cannot_mend_is_raised_at_once(server, format, status, body, kind):
    server.reply(Response(body, status))
    with pytest.raises(kind):
        await Agent(model_at(server, format)).run("Go.")
    assert len(server.requests) == 1


@every_format
async def test_a_retry_waits_for_as_long_as_it_is_told(server, format):
    limited = Response(error(), 429, {"Retry-After": "0.1"})
    if format == "gemini":
        limited = Response(error(details=[{"retryDelay": "0.1s"}]), 429)
    server.reply(limited, Response(error(type="overloaded_error"), 529), Says("Ok."))
    assert await answer(Agent(model_at(server, format))) == "Ok."
    assert server.requests[1].time - server.requests[0].time >= 0.099


@every_format
async def test_retries_end(server, format):
    server.default = Response(error(), 429)
    with pytest.raises(e.RateLimited):
        await Agent(model_at(server, format, retries=2)).run("Go.")
    assert len(server.requests) == 3


@every_format
async def test_a_stalled_stream_is_given_up(server, format):
    server.reply(altered(PAYS, lambda chunks: [*chunks[:2], 5, *chunks[2:]]))
    with pytest.raises(e.Unavailable, match="stalled"):
        await asking(model_at(server, format, stall_timeout=0.05))


@pytest.mark.parametrize(
    ("format", "old", "new"),
    [
        ("anthropic", b'"stop_reason": "tool_use"', b'"stop_reason": "schema_enforcement_failed"'),
        ("gemini", b'"STOP"', b'"MALFORMED_FUNCTION_CALL"'),
        ("gemini", b'"STOP"', b'"OTHER"'),
    ],
)
async def test_a_reply_that_the_vendor_disowns_runs_no_call(server, format, old, new, pay, paid):
    server.reply(altered(PAYS, lambda chunks: [c.replace(old, new) for c in chunks]), Says("Ok."))
    assert await answer(Agent(model_at(server, format), tools=[pay]), stream=True) == "Ok."
    assert not paid


@every_format
async def test_unknown_events_and_fields_are_skipped(server, format):
    odd = frame(
        format, {"type": "novelty", "delta": {"a": 1}, "response": 3, "item": [], "index": "x"}
    )

    def spoil(chunks):
        return [x for c in chunks for x in (odd, c.replace(b'{"', b'{"novel": [{}], "', 1))]

    server.reply(altered(PAYS, spoil))
    message = (await asking(model_at(server, format))).message
    assert (message.text, message.calls[0].arguments) == ("On it.", {"amount": 1250})


@every_format
async def test_each_call_is_told_as_soon_as_it_is_whole(server, format):
    two = Says(calls=[("pay", {"amount": 1}), ("pay", {"amount": 2})])
    server.reply(altered(two, lambda chunks: chunks[: -3 if format == "chat" else -1]))
    model, heard = model_at(server, format), Heard()
    with pytest.raises(e.Unavailable):
        await model.complete(ModelCall(model, [User("Go.")], listener=heard))
    assert [call.arguments["amount"] for call in heard.calls] == [1, 2]


@pytest.mark.parametrize(
    ("format", "complaint", "field"),
    [
        (
            "responses",
            "Unsupported parameter: 'temperature' is not supported with this model.",
            b"temperature",
        ),
        ("anthropic", "`temperature` is deprecated for this model.", b"temperature"),
        ("responses", "Encrypted content is not supported with this model.", b"encrypted_content"),
        (
            "responses",
            "Your organization must be verified to generate reasoning summaries.",
            b"summary",
        ),
        ("responses", "Invalid schema for function 'pay': no.", b'"strict":true'),
        ("anthropic", "Schema is too complex for compilation.", b'"strict":true'),
        ("anthropic", "cache_control: Extra inputs are not permitted", b"cache_control"),
    ],
)
async def test_an_option_that_the_model_refuses_is_left_out_from_then_on(
    server, format, complaint, field, pay
):
    server.reply(Response(error(message=complaint), 400), PAYS, Says("Ok."))
    options = Settings(temperature=0, reasoning="low")
    assert await answer(Agent(model_at(server, format), tools=[pay], settings=options)) == "Ok."
    tops = [
        json.dumps({**r.json, "input": 0}, separators=(",", ":")).encode() for r in server.requests
    ]
    assert [field in top for top in tops] == [True, False, False]


async def test_only_the_refused_setting_is_left_out_and_only_at_that_effort(server, caplog):
    model = model_at(server, "responses")
    server.reply(Response(error(message="Unsupported parameter: 'top_p'."), 400))
    server.default = Says("Ok.")
    for effort in ("low", "none"):
        await Agent(model, settings=Settings(temperature=0, top_p=0.5, reasoning=effort)).run("Go.")
    sampling = [(r.json.get("temperature"), r.json.get("top_p")) for r in server.requests]
    assert sampling == [(0, 0.5), (0, None), (0, 0.5)]
    assert "Going on without top_p" in caplog.text


@pytest.mark.parametrize(
    "body",
    [
        error(message="The maximum context length is 8 (2 in the response_format schemas)."),
        error(message="The json_schema was filtered.", code="content_filter"),
        error(message="`temperature` is deprecated, and the model does not support tools"),
    ],
)
async def test_an_error_that_merely_names_an_option_teaches_nothing(server, body):
    model = model_at(server, "chat")
    server.reply(Response(body, 400))
    with pytest.raises(e.ModelError):
        await model.complete(ModelCall(model, [User("Go.")], output={"type": "object"}))
    assert (len(server.requests), model.lacks) == (1, set())


async def test_the_output_cap_is_kept_under_the_name_that_a_gateway_asks_for(server):
    complaint = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.reply(Response(error(message=complaint), 400), Says("Ok."))
    await Agent(OpenAIChat("m", base_url=server.url), settings=Settings(max_tokens=9)).run("Go.")
    assert server.requests[1].json["max_completion_tokens"] == 9


async def test_a_call_that_groq_threw_out_is_retried_whatever_it_quotes(server):
    thrown_out = error(code="tool_use_failed", failed_generation="The model was not found")
    server.reply(Response(thrown_out, 400), Says("Ok."))
    assert await answer(Agent(model_at(server, "chat"))) == "Ok."


async def test_a_stream_is_read_while_the_clock_is_still_near_zero(server):
    server.reply(Says("Ok."))  # a machine that has just started, or a very long stall_timeout
    assert (await asking(model_at(server, "chat", stall_timeout=1e12))).message.text == "Ok."


async def test_the_same_complaint_twice_is_raised(server):
    server.default = Response(error(message="`temperature` is deprecated"), 400)
    with pytest.raises(e.ModelError, match="deprecated"):
        await Agent(model_at(server, "anthropic"), settings=Settings(temperature=0)).run("Go.")
    assert len(server.requests) == 2


async def test_remarks_before_a_typed_answer_do_not_spoil_it(server):
    def message(phase, text):
        content = [{"type": "output_text", "text": text}]
        return {"type": "message", "id": phase, "phase": phase, "content": content}

    output = [message("commentary", "Let me see."), message("final_answer", '{"value": 7}')]
    server.reply({"status": "completed", "output": output})
    assert await answer(Agent(model_at(server, "responses"), output=int)) == 7


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@every_format
@both_ways
async def test_a_reply_with_one_value_spoilt_gives_a_sound_reply_or_a_model_error(
    server, format, stream
):
    model, chance = model_at(server, format), random.Random(0)
    request = Request("POST", model.url(stream), {}, json.dumps({"stream": stream, "messages": []}))
    for _ in range(60):
        reply = PAYS(request)
        lines = (
            [c.removeprefix(b"data: ") for c in reply.chunks if b"[DONE]" not in c]
            if stream
            else []
        )
        values = [json.loads(line) for line in lines] or [reply]
        holder, key = chance.choice(list(places(values)))
        holder[key] = chance.choice([None, 7, -1.5, "x", [], [1], {}, {"a": 1}, True])
        if stream:
            reply.chunks = [b"".join(frame(format, value) for value in values)]
        server.reply(reply if stream else Response(json.dumps(values[0])))
        with suppress(e.ModelError):
            got = await model.complete(
                ModelCall(model, [User("Go.")], listener=Heard() if stream else None)
            )
            assert msgspec.json.decode(msgspec.json.encode(got), type=Reply) == got
            model.encode(ModelCall(model, [User("Go."), got.message]))
