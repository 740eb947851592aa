"""Real replies, cut at random bytes. The vendors' SDKs read the same socket, as the reference."""

import json
import random
from itertools import pairwise

import anthropic
import openai
import pytest
from google import genai
from providers.formats import Heard, history_of
from support import Response, shared

from journeyman import ModelCall, models
from journeyman.errors import ModelError, UnknownModel
from journeyman.messages import ToolResult, Usage, User
from journeyman.models.failures import BadCall

FOLDER = shared("provider-traffic")
# Per exchange: tokens in, out, cached, written to the cache and reasoned; or the error.
EXPECTED = {
    "anthropic_error-400-effort": [(ModelError, "does not support effort level")],
    "anthropic_parallel-tools": [(423, 202), (771, 77)],
    "anthropic_prompt-cache": [(1114, 406, 1111), (1532, 33, 1111, 418)],
    "anthropic_strict-tool-json-schema": [(744, 53), (811, 23)],
    "anthropic_thinking-stream": [(43, 282)],
    "anthropic_thinking-tool": [(398, 155), (566, 126)],
    "anthropic_tool-stream": [(1591, 175), (1007, 59)],
    "deepseek_reasoning-tools": [
        (563, 116, 512, 0, 60),
        (875, 79, 0, 0, 26),
        (976, 61, 896, 0, 25),
    ],
    "gemini-compat_tool-call-without-id": [(35, 74, 0, 0, 62), (66, 34, 0, 0, 28)],
    "gemini_cached-usage-tool": [(776, 243, 0, 0, 184), (859, 28, 594)],
    "gemini_max-tokens-empty": [(15, 2, 0, 0, 2)],
    "gemini_tool-stream-signature": [(29, 212, 0, 0, 202), (257, 8)],
    "gemini_tool-then-json-schema": [(29, 114, 0, 0, 102), (161, 72, 0, 0, 51)],
    "groq_error-400-tool-use-failed": [
        (BadCall, "validation failed"),
        (301, 52, 0, 0, 22),
        (336, 96, 256, 0, 59),
    ],
    "ollama_reasoning-tool": [(134, 122), (206, 194)],
    "openai-chat_error-404-model": [(UnknownModel, "gpt-5.2-proo")],
    "openai-chat_parallel-tools-stream": [(364, 40), (423, 15), (448, 49)],
    "openai-chat_prompt-cache": [(4020, 4, 0, 4012), (4020, 4, 4012)],
    "openai-chat_tool-stream": [(53, 15), (78, 9)],
    "openai-chat_tool-then-json-schema": [(71, 12), (92, 15)],
    "openai-responses_error-400-orphan-reasoning": [
        (13, 248, 0, 0, 64),
        (ModelError, "without its required following item"),
        (142, 355, 0, 0, 128),
    ],
    "openai-responses_reasoning-tool-stream-phase": [(63, 69, 0, 0, 26), (147, 16)],
    "openai-responses_reasoning-tool": [(124, 1926, 0, 0, 1792), (2087, 124, 2048)],
    "openrouter_error-inside-stream": [(ModelError, "Token limit reached")],
}
KINDS = {
    "anthropic": models.Anthropic,
    "deepseek": models.DeepSeek,
    "gemini": models.Gemini,
    "groq": models.Groq,
    "openai-responses": models.OpenAIResponses,
    "openrouter": models.OpenRouter,
}


def load(name, server):
    kind = KINDS.get(name.partition("_")[0], models.OpenAIChat)
    return kind("m", base_url=server.url), json.loads((FOLDER / f"{name}.json").read_bytes())


def replayed(exchange, seed):
    body = exchange["response_body"]
    data = (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode()
    cuts = sorted(random.Random(seed).sample(range(1, len(data)), min(len(data) - 1, 5**seed)))
    pause = [0.001] if len(cuts) < 50 else []
    chunks = [x for a, b in pairwise([0, *cuts, len(data)]) for x in (data[a:b], *pause)]
    headers = {"Content-Type": exchange["content_type"]}
    return Response(status=exchange["status"], headers=headers, chunks=chunks)


def as_the_sdk_reads(model, url, streamed):
    """The text, and each call's name and arguments."""
    ask = {"model": "m", "messages": [{"role": "user", "content": "?"}]}
    if isinstance(model, models.Anthropic):
        with anthropic.Anthropic(base_url=url, api_key="none") as client:
            if streamed:
                with client.messages.stream(**ask, max_tokens=9) as stream:
                    blocks = stream.get_final_message().content
            else:
                blocks = client.messages.create(**ask, max_tokens=9).content
        text = "".join(block.text for block in blocks if block.type == "text")
        return text, [(block.name, block.input) for block in blocks if block.type == "tool_use"]
    if isinstance(model, models.Gemini):
        with genai.Client(api_key="none", http_options={"base_url": url}) as client:
            one, many = client.models.generate_content, client.models.generate_content_stream
            ask = {"model": "m", "contents": "?"}
            chunks = list(many(**ask)) if streamed else [one(**ask)]
        calls = [(c.name, c.args) for chunk in chunks for c in chunk.function_calls or ()]
        return "".join(chunk.text or "" for chunk in chunks), calls
    with openai.OpenAI(base_url=url, api_key="none") as client:
        if isinstance(model, models.OpenAIResponses):
            reply = client.responses.create(model="m", input="?", stream=streamed)
            reply = list(reply)[-1].response if streamed else reply
            text, calls = reply.output_text, [i for i in reply.output if i.type == "function_call"]
        else:
            if streamed:
                with client.chat.completions.stream(**ask) as stream:
                    message = stream.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**ask).choices[0].message
            text, calls = message.content or "", [c.function for c in message.tool_calls or ()]
    return text, [(call.name, json.loads(call.arguments)) for call in calls]


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.json")))
async def test_a_recording_gives_the_right_text_calls_and_usage_or_error(server, name):
    model, exchanges = load(name, server)
    for exchange, expected in zip(exchanges, EXPECTED[name], strict=True):
        streamed, fails = isinstance(exchange["response_body"], str), isinstance(expected[0], type)
        if not fails:
            server.reply(replayed(exchange, 0))
            text, calls = as_the_sdk_reads(model, server.url, streamed)
        for seed in (1, 2, 4):
            server.reply(replayed(exchange, seed))
            heard = Heard()
            asking = model.complete(
                ModelCall(model, [User("?")], listener=(streamed and heard) or None)
            )
            if fails:
                with pytest.raises(ModelError, match=expected[1]) as caught:
                    await asking
                assert type(caught.value) is expected[0]
                continue
            reply = await asking
            message = reply.message
            assert (message.text, [(c.name, c.arguments) for c in message.calls]) == (text, calls)
            assert reply.usage == Usage(*expected)
            assert reply.stop == ("length" if "max-tokens" in name else "end")
            if streamed:
                assert (heard.said, heard.thought) == (text, message.reasoning)
                assert heard.calls == message.calls


def comparable(value):
    """Without what differs in form alone: spacing in arguments, base64's alphabet, defaults."""
    if isinstance(value, list):
        return list(map(comparable, value))
    if not isinstance(value, dict):
        return value
    forms = {
        "arguments": json.loads,
        "thoughtSignature": lambda text: text.replace("_", "/").replace("-", "+"),
    }
    return {k: forms.get(k, comparable)(v) for k, v in value.items() if v is not None}


@pytest.mark.parametrize(
    "name",
    [
        "anthropic_parallel-tools",
        "anthropic_thinking-tool",
        "anthropic_tool-stream",
        "gemini_tool-then-json-schema",
        "openai-responses_reasoning-tool",
    ],
)
async def test_a_reply_goes_back_as_in_the_request_that_the_vendor_accepted(server, name):
    model, (first, second) = load(name, server)
    server.reply(replayed(first, 1), replayed(second, 1))
    message = (await model.complete(ModelCall(model, [User("?")]))).message
    results = [ToolResult(call.id, call.name, "ok") for call in message.calls]
    await model.complete(ModelCall(model, [User("?"), message, *results]))
    body = second["request_body"]
    accepted = body.get("messages") or body.get("input") or body["contents"]
    assert comparable(history_of(server.requests[1])[1:-1]) == comparable(accepted[1:-1])


async def test_a_streamed_phase_and_the_finished_reasoning_go_back(server):
    model, (first, second) = load("openai-responses_reasoning-tool-stream-phase", server)
    server.reply(replayed(first, 1), replayed(second, 1))
    message = (await model.complete(ModelCall(model, [User("?")], listener=Heard()))).message
    await model.complete(ModelCall(model, [User("?"), message]))
    sent, accepted = history_of(server.requests[1])[1:], second["request_body"]["input"][1:]
    assert [sent[0], sent[2]] == [accepted[0], accepted[2]]
    assert {**sent[1], "content": ""} == {**accepted[1], "content": ""}
