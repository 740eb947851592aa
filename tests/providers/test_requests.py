"""What goes on the wire."""

import base64
import datetime
import enum
import itertools
import json
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase as BetaMessages
from anthropic.types.message_create_params import MessageCreateParamsBase as Messages
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParamsBase as Chat
from openai.types.responses.response_create_params import ResponseCreateParamsBase as Responses
from providers.formats import (
    MODELS,
    Says,
    answer,
    both_ways,
    every_format,
    every_vendor,
    history_of,
    model_at,
)
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from support import Response

from journeyman import Agent, Journal, Media, ModelCall, Secret, Settings, Tool, tool
from journeyman.errors import UsageError
from journeyman.messages import Assistant, Call, ToolResult, User

PNG, PDF = (
    Media("image/png", b"\x89PNG a chart", "a.png"),
    Media("application/pdf", b"%PDF", "b.pdf"),
)


class Gemini(BaseModel, extra="forbid"):
    contents: list[gemini.Content]
    systemInstruction: gemini.Content | None = None
    tools: list[gemini.Tool] | None = None
    toolConfig: gemini.ToolConfig | None = None
    generationConfig: gemini.GenerationConfig | None = None


@cache
def adapter(kind):
    return TypeAdapter(list[kind], config=ConfigDict(extra="forbid", arbitrary_types_allowed=True))


def validate(format, body):
    def read(value):  # pydantic checks an Iterable only as it is read
        if isinstance(value, dict | list | Iterator):
            for item in value.values() if isinstance(value, dict) else value:
                read(item)

    if format == "gemini":
        Gemini.model_validate_json(json.dumps(body))
    else:
        kind = {"chat": Chat, "responses": Responses, "anthropic": Messages}.get(format, format)
        read(adapter(kind).validate_python([{k: v for k, v in body.items() if k != "stream"}]))


class City(BaseModel):
    name: str
    people: Annotated[int, Field(ge=0)] | None = None


@tool(effect="read")
def chart(of: str) -> list:
    """Draw a chart."""
    return [f"a chart of {of}", PNG]


def sent(model, messages=(), **fields):
    return json.loads(model.encode(ModelCall(model, messages or [User("Go.")], **fields)))


@every_vendor
@both_ways
async def test_requests_fit_the_types_of_the_vendors_sdk(server, format, stream, pay):
    calls = [("chart", {"of": "sales"}), ("pay", {"amount": 5}), ("absent", {})]
    server.reply(Says("On it.", calls, "Hmm."), Says('{"name": "Oslo"}'), Says('{"name": "Rome"}'))
    stop = None if format == "responses" else "END"
    settings = Settings(max_tokens=3000, reasoning="low", stop=stop)
    model = model_at(server, format)
    agent = Agent(
        model, instructions="Be brief.", tools=[chart, pay], output=City, settings=settings
    )
    history = [User("Hi."), Assistant("Hello.")]
    first = await answer(agent, ["Look.", PNG, PDF], stream, conversation="c", history=history)
    assert (first.name, (await answer(agent, "More.", stream, conversation="c")).name) == (
        "Oslo",
        "Rome",
    )
    for request in server.requests:
        validate(format, request.json)
    for choice in ("auto", "none", "required", "pay"):
        validate(format, sent(model, tools=[pay.spec], settings=Settings(tool_choice=choice)))
    spoilt = server.requests[-1].json
    (spoilt.get("messages") or spoilt.get("input") or spoilt["contents"])[-1]["odd"] = 1
    with pytest.raises(ValidationError):
        validate(format, spoilt)


@every_format
async def test_no_parameter_is_sent_that_the_user_did_not_set(server, format):
    assert (
        set(sent(model_at(server, format)))
        == {
            "chat": {"model", "messages"},
            "responses": {"model", "input", "store", "include"},
            "anthropic": {"model", "messages", "max_tokens", "cache_control"},
            "gemini": {"contents"},
            "ollama": {"model", "messages", "stream", "options", "truncate", "shift"},
        }[format]
    )


def test_openai_stores_nothing_and_claude_caches_unless_told_not_to(server):
    assert sent(model_at(server, "responses"))["store"] is False
    body = sent(model_at(server, "anthropic"), instructions="Be brief.")
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "cache" not in str(sent(model_at(server, "anthropic", cache=False), instructions="Hi."))


@every_format
@both_ways
async def test_each_request_extends_the_last_byte_for_byte(server, format, stream, pay, tmp_path):
    working = [
        Says("On it.", [("pay", {"amount": n}), ("chart", {"of": "x"})], "Hmm.") for n in (1, 2)
    ]
    server.reply(
        *working, Says("Done.", thought="So."), Says(calls=[("pay", {"amount": 3})]), Says("Ok.")
    )
    for prompt in ("Pay twice.", "Again."):  # the second agent knows only what the journal holds
        journal = Journal(tmp_path / "runs.db")
        agent = Agent(
            model_at(server, format), instructions="Hi.", tools=[pay, chart], journal=journal
        )
        await answer(agent, prompt, stream, conversation="c")
    assert len(server.requests) == 5
    for before, after in itertools.pairwise(server.requests):
        assert after.body.startswith(before.body.removesuffix(b"]}") + b",")


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(MODELS, 2)))
async def test_a_conversation_moves_to_another_provider_and_back(server, first, second, pay, paid):
    journal = Journal()
    for format in (first, second, first):
        amount = {"amount": len(paid)}
        server.reply(Says(calls=[("pay", amount)], thought=f"{format} muses"), Says("Done."))
        agent = Agent(model_at(server, format), tools=[pay], journal=journal)
        assert await answer(agent, conversation="c") == "Done."
    assert paid == [0, 1, 2]
    abroad, home = server.requests[2], server.requests[4]
    assert b"paid 0" in abroad.body
    assert b"muses" not in abroad.body and b"U0VBTEVE" not in abroad.body
    assert f"{second} muses".encode() not in home.body
    assert (f"{first} muses".encode() in home.body) == (first != "chat")
    assert home.body.count(b"U0VBTEVE") == (first not in ("chat", "ollama"))
    for format, request in {second: abroad, first: home}.items():
        if format != "ollama":
            validate(format, request.json)


@every_vendor
def test_foreign_call_ids_become_ids_that_the_vendor_takes(server, format):
    ids = ["x" * 70 + "1", "x" * 70 + "2"] + ["functions.pay:0"] * (format != "chat")
    calls, results = [Call(id, "pay") for id in ids], [ToolResult(id, "pay", "ok") for id in ids]
    body = json.dumps(
        sent(model_at(server, format), [User("Go."), Assistant("", tuple(calls)), *results])
    )
    found = [word for word in body.split('"') if word.startswith("call_") and word != "call_id"]
    assert found[: len(ids)] == found[len(ids) :] and len(set(found)) == len(ids)
    assert all(len(id) <= 40 and id.isidentifier() for id in found)


def test_gemini_gets_a_placeholder_on_the_first_foreign_call_and_all_results_in_one_turn(server):
    calls = Call("a", "pay"), Call("b", "pay")
    results = ToolResult("a", "pay", "ok"), ToolResult("b", "pay", "no", error=True)
    body = sent(
        model_at(server, "gemini"), [User("Go."), Assistant("", calls), *results, User("Stop.")]
    )
    _, said, answers, prompt = body["contents"]
    signatures = [base64.b64decode(part.get("thoughtSignature", "")) for part in said["parts"]]
    assert signatures == [b"skip_thought_signature_validator", b""]
    responses = [part["functionResponse"]["response"] for part in answers["parts"]]
    assert (responses, prompt["parts"]) == (
        [{"output": "ok"}, {"error": "no"}],
        [{"text": "Stop."}],
    )


@pytest.mark.parametrize("format", ["responses", "anthropic", "gemini"])
async def test_reasoning_in_which_a_secret_was_masked_loses_its_signature(server, format, pay):
    secret = Secret("hunter22")  # as long as its mask
    server.reply(
        Says("", [("pay", {"amount": 1})], f"Use {secret.get_secret_value()}."), Says("Ok.")
    )
    await Agent(model_at(server, format), tools=[pay]).run("Go.")
    assert b"U0VBTEVE" not in server.requests[1].body and b"hunter22" not in server.requests[1].body
    validate(format, server.requests[1].json)


@pytest.mark.filterwarnings("ignore:TypedDict class")
async def test_claude_goes_on_when_its_thinking_is_bound_to_a_history_that_changed(server, pay):
    bound = {
        "error": {
            "message": "messages.1.content.0: The block is bound to a different conversation."
        }
    }
    server.reply(Says("", [("pay", {"amount": 1})], "Hmm."), Response(bound, 400))
    server.reply(Says(calls=[("pay", {"amount": 2})]), Says("Done."))
    model = model_at(server, "anthropic", headers={"Anthropic-Beta": "mine"}, retries=0)
    assert await answer(Agent(model, tools=[pay])) == "Done."
    assert "thinking" not in server.requests[1].json
    for request in server.requests[2:]:
        assert request.headers.get_all("anthropic-beta") == [
            "mine,thinking-binding-controls-2026-08-01"
        ]
        assert request.json["thinking"]["block_binding"] == {
            "prefix_mismatch_behavior": "drop_block"
        }
        validate(BetaMessages, request.json)


@pytest.mark.parametrize(
    ("format", "name", "effort", "expected"),
    [
        ("responses", "gpt-6-luna", "low", '"reasoning": {"effort": "low", "summary": "auto"}'),
        (
            "anthropic",
            "claude-opus-4-6",
            "high",
            '"summarized"}, "output_config": {"effort": "high"}',
        ),
        ("anthropic", "claude-haiku-4-5-20251001", "low", '"enabled", "budget_tokens": 2048}'),
        ("anthropic", "claude-sonnet-4-20250514", "high", '"enabled", "budget_tokens": 16384}'),
        ("anthropic", "claude-haiku-5-5", "none", '"thinking": {"type": "disabled"}'),
        ("anthropic", "claude-opus-5-6", "max", '"stream": true'),
        ("gemini", "gemini-4-argon", "low", '{"thinkingLevel": "LOW", "includeThoughts": true}'),
        ("gemini", "gemini-2.5-flash", "none", '"thinkingBudget": 0'),
        ("ollama", "qwen3", "none", '"think": false'),
    ],
)
def test_effort_is_given_in_the_words_that_the_model_takes(server, format, name, effort, expected):
    body = sent(model_at(server, format, name), settings=Settings(reasoning=effort))
    assert expected in json.dumps(body)


def test_a_cap_that_leaves_claude_no_room_to_think_is_reported(server, caplog):
    model = model_at(server, "anthropic", "claude-haiku-4-5")
    assert "thinking" not in sent(model, settings=Settings(reasoning="high", max_tokens=2000))
    assert "will not think: max_tokens" in caplog.text


def test_extra_body_adds_to_nested_options(server):
    settings = Settings(temperature=0, extra_body={"generationConfig": {"seed": 1}})
    config = sent(model_at(server, "gemini"), settings=settings)["generationConfig"]
    assert config == {"temperature": 0, "seed": 1}


@every_format
async def test_an_image_from_a_tool_reaches_the_model_after_all_results(server, format, pay):
    server.reply(Says(calls=[("chart", {"of": "x"}), ("pay", {"amount": 1})]), Says("Ok."))
    await Agent(model_at(server, format), tools=[chart, pay]).run("Go.")
    assert base64.b64encode(PNG.data) in server.requests[1].body
    if format == "chat":
        roles = [message["role"] for message in history_of(server.requests[1])]
        assert roles == ["user", "assistant", "tool", "tool", "user"]


@every_format
@pytest.mark.parametrize(
    ("media", "reason"),
    [
        (Media("image/tiff", b"II", "a.tif"), "a.tif .* image/png"),
        (Media("image/png", b""), "empty"),
    ],
)
async def test_a_file_that_cannot_be_read_is_refused_before_the_request(
    server, format, media, reason
):
    with pytest.raises(UsageError, match=reason):
        await Agent(model_at(server, format)).run(["Look.", media])
    assert not server.requests


@every_format
async def test_the_model_is_told_of_a_tools_file_that_it_cannot_read(server, format):
    server.reply(Says(calls=[("pack", {})]), Says("Ok."))
    pack = Tool(lambda: Media("application/zip", b"PK", "a.zip"), name="pack")
    await Agent(model_at(server, format), tools=[pack]).run("Go.")
    assert b"cannot read a.zip" in server.requests[1].body


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]
    colour: Colour = Field(description="Of its coat.")


class Dog(BaseModel):
    kind: Literal["dog"]
    born: datetime.date


class Tree(BaseModel):
    children: list["Tree"]


def adopt(
    pet: Annotated[Cat | Dog, Field(discriminator="kind")],
    name: Annotated[str, Field(max_length=9)],
    note: str | None = None,
): ...
def search(query: str, limit: int = 10): ...
def label(labels: dict[str, str]): ...
def anything(value): ...
def pair(point: tuple[int, str]): ...
def climb(tree: Tree): ...
def nothing(): ...


@pytest.mark.parametrize(
    ("format", "strict"),
    [("responses", {"adopt", "climb", "nothing"}), ("anthropic", {"adopt", "search", "nothing"})],
)
def test_a_tool_is_strict_exactly_where_that_rules_out_no_valid_call(server, format, strict):
    specs = [Tool(f).spec for f in (adopt, search, label, anything, pair, climb, nothing)]
    tools = sent(model_at(server, format), tools=specs)["tools"]
    assert {one["name"] for one in tools if one.get("strict")} == strict
    for spec, one in zip(specs, tools, strict=True):
        assert one.get("strict") or spec.schema == (one.get("parameters") or one["input_schema"])
    schema = tools[0].get("parameters") or tools[0]["input_schema"]
    assert not any(f'"{word}":' in json.dumps(schema) for word in ("oneOf", "default", "maxLength"))
    assert schema["properties"]["name"]["description"] == '{"maxLength":9}'
    assert ("note" in schema["required"]) == (format == "responses")
    call = {"pet": {"kind": "cat", "colour": "red"}, "name": "Tom", "note": None}
    assert jsonschema_rs.is_valid(schema, call)
    assert not jsonschema_rs.is_valid(schema, call | {"pet": call["pet"] | {"odd": 1}})


def test_claude_gets_no_more_strict_tools_than_a_request_may_hold(server):
    specs = [Tool(nothing, name=f"t{n}").spec for n in range(25)]
    tools = sent(model_at(server, "anthropic", "claude-haiku-5-5"), tools=specs)["tools"]
    assert [one.get("strict", False) for one in tools] == [True] * 20 + [False] * 5


@pytest.mark.parametrize("format", ["responses", "anthropic", "gemini"])
async def test_a_schema_that_cannot_be_taken_is_refused_before_the_request(server, format):
    either = Tool(lambda **_: 0, name="climb", schema={"anyOf": [{"required": ["a"]}]})
    with pytest.raises(UsageError, match="cannot take the tool climb"):
        await Agent(model_at(server, format), tools=[climb if format == "gemini" else either]).run(
            "Go."
        )
    assert not server.requests


@pytest.mark.parametrize(
    ("format", "name", "output", "official", "native"),
    [
        ("responses", None, City, True, True),
        ("anthropic", None, City, True, True),
        ("gemini", None, City, True, True),
        ("gemini", "gemini-2.5-pro", City, True, False),
        ("anthropic", None, Tree, True, False),
        ("responses", None, City, False, False),
        ("ollama", None, City, False, False),
    ],
)
async def test_output_is_enforced_where_calls_stay_possible_and_else_asked_for(
    server, format, name, output, official, native, pay
):
    model = model_at(server, format, name)
    model.official = official
    server.reply(Says('{"name": "Oslo", "children": []}'))
    assert isinstance(await answer(Agent(model, tools=[pay], output=output)), output)
    body = server.requests[0].body
    assert (b'"format":' in body or b"responseJsonSchema" in body) == native
    assert (b"Give your final answer" in body) != native
