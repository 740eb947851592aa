"""Names, addresses, keys and each service's quirks."""

import json
import re
import subprocess
import sys

import pytest
from providers.formats import Says, answer, history_of
from support import Response, delta, events

from journeyman import Agent, ModelCall, Settings, models, prices
from journeyman.errors import BadKey, ContextOverflow, UsageError
from journeyman.messages import Assistant, Call, ToolResult, User
from journeyman.models import dropping, resolve

KEY = "key-from-the-environment"
CHAT = "/chat/completions"
SERVICES = {
    "openai": ("OPENAI_API_KEY", "https://api.openai.com/v1/responses"),
    "openai-chat": ("OPENAI_API_KEY", f"https://api.openai.com/v1{CHAT}"),
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"),
    "gemini": (
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
    ),
    "openrouter": ("OPENROUTER_API_KEY", f"https://openrouter.ai/api/v1{CHAT}"),
    "deepseek": ("DEEPSEEK_API_KEY", f"https://api.deepseek.com{CHAT}"),
    "groq": ("GROQ_API_KEY", f"https://api.groq.com/openai/v1{CHAT}"),
    "mistral": ("MISTRAL_API_KEY", f"https://api.mistral.ai/v1{CHAT}"),
    "ollama": ("OLLAMA_API_KEY", "http://localhost:11434/api/chat"),
    "llamacpp": ("LLAMA_API_KEY", f"http://localhost:8080/v1{CHAT}"),
    "vllm": ("VLLM_API_KEY", f"http://localhost:8000/v1{CHAT}"),
    "lmstudio": ("LMSTUDIO_API_KEY", f"http://localhost:1234/v1{CHAT}"),
}
ABOUT = {
    "capabilities": ["tools"],
    "model_info": {"general.architecture": "x", "x.context_length": 40_000},
}


def serve(request):
    return ABOUT if request.path == "/api/show" else Says("Ok.")


@pytest.mark.parametrize("provider", SERVICES)
def test_a_name_selects_its_vendors_address_and_only_a_local_one_is_free(provider):
    model = resolve(f"{provider}:m")
    assert (model.id, model.url(stream=False)) == (f"{provider}:m", SERVICES[provider][1])
    assert (model.price is not None) == ("localhost" in model.base_url)


@pytest.mark.parametrize("provider", [p for p, (_, url) in SERVICES.items() if "https" in url])
async def test_a_missing_key_is_named_before_any_request(server, provider, monkeypatch):
    kind = type(resolve(f"{provider}:m"))
    monkeypatch.setattr(kind, "default_url", server.url)
    with pytest.raises(BadKey, match=SERVICES[provider][0]):
        await Agent(f"{provider}:m").run("Go.")
    assert not server.requests


@pytest.mark.parametrize("provider", [*SERVICES, "azure", "azure-chat"])
async def test_a_key_from_the_environment_never_goes_to_a_given_url(server, provider, monkeypatch):
    monkeypatch.setenv(SERVICES.get(provider, ["AZURE_OPENAI_API_KEY"])[0], KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    server.default = serve
    assert await answer(Agent(resolve(f"{provider}:m", base_url=server.url))) == "Ok."
    assert not any(KEY in f"{request.headers}{request.path}" for request in server.requests)


@pytest.mark.parametrize(
    ("provider", "url", "variable", "header", "path"),
    [
        ("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY", "Authorization", "/responses"),
        ("openai", "OPENAI_BASE_URL", "OPENAI_PROJECT_ID", "OpenAI-Project", "/responses"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "x-api-key", "/v1/messages"),
        (
            "anthropic",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_AUTH_TOKEN",
            "Authorization",
            "/v1/messages",
        ),
        (
            "gemini",
            "GOOGLE_GEMINI_BASE_URL",
            "GOOGLE_API_KEY",
            "x-goog-api-key",
            "/v1beta/models/m:generateContent",
        ),
        (
            "azure",
            "AZURE_OPENAI_ENDPOINT",
            "AZURE_OPENAI_API_KEY",
            "api-key",
            "/openai/v1/responses",
        ),
        (
            "azure-chat",
            "AZURE_OPENAI_ENDPOINT",
            "AZURE_OPENAI_API_KEY",
            "api-key",
            f"/openai/v1{CHAT}",
        ),
        ("ollama", "OLLAMA_HOST", "OLLAMA_API_KEY", "Authorization", "/api/chat"),
        ("vllm", "VLLM_BASE_URL", "VLLM_API_KEY", "Authorization", f"/v1{CHAT}"),
    ],
)
async def test_the_vendors_own_variables_work_together(
    server, monkeypatch, provider, url, variable, header, path
):
    monkeypatch.setenv(
        url, server.url.removeprefix("http://") if "HOST" in url else f"{server.url}/"
    )
    monkeypatch.setenv(variable, KEY)
    server.default = serve
    await Agent(f"{provider}:m").run("Go.")
    request = server.requests[-1]
    assert (request.path, request.headers[header].removeprefix("Bearer ")) == (path, KEY)


@pytest.mark.parametrize("name", ["qwen3:8b", "mistral:7b", "mistral", "Qwen/Qwen3-8B"])
def test_a_bare_name_with_a_base_url_means_chat_completions(server, name):
    model = resolve(name, base_url=server.url)
    assert (type(model), model.name) == (models.OpenAIChat, name)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-6-luna", "PROVIDER:NAME"),
        ("openai:", "PROVIDER:NAME"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT"),
    ],
)
def test_a_name_that_selects_nothing_says_what_would(name, words):
    with pytest.raises(UsageError, match=words):
        resolve(name)


def test_importing_the_agent_loads_no_codec():
    code = "import sys, journeyman.agent; print([m for m in sys.modules if 'models.' in m])"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "models.names" in printed and not re.search("remote|transport|local", printed)


def test_windows_come_from_the_public_list():
    assert (prices.window("openai:gpt-4o"), prices.window("ollama:mine")) == (128_000, None)


FOREIGN = [
    User("Go."),
    Assistant("", (Call("toolu_01", "pay"),)),
    ToolResult("toolu_01", "pay", "ok"),
    User("Stop."),
]


def sent(name, **fields):
    model = resolve(name)
    return json.loads(model.encode(ModelCall(model, FOREIGN, **fields)))


def test_mistral_gets_ids_of_nine_and_no_user_straight_after_a_tool():
    _, said, result, bridge, _ = sent("mistral:m")["messages"]
    assert re.fullmatch("[a-z0-9]{9}", result["tool_call_id"])
    assert (said["tool_calls"][0]["id"], bridge["role"]) == (result["tool_call_id"], "assistant")


def test_deepseek_gets_reasoning_on_every_call_and_no_schema():
    body = sent("deepseek:m", output={"type": "object"}, settings=Settings(max_tokens=9))
    assert (body["response_format"], body["max_tokens"]) == ({"type": "json_object"}, 9)
    assert body["messages"][2]["reasoning_content"] == ""


async def test_openrouter_caches_for_claude_joins_reasoning_and_reports_its_charge(server, pay):
    thought = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "I owe"}, {"text": " 5."}, {"signature": "sealed"}]
    call = {"index": 0, "id": "a", "function": {"name": "pay", "arguments": '{"amount": 5}'}}
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25, "is_byok": False}}
    thinking = [delta(reasoning_details=[thought | piece]) for piece in pieces]
    server.reply(events(*thinking, delta("tool_calls", tool_calls=[call]), usage), Says("Ok."))
    run = await Agent(resolve("openrouter:anthropic/x", base_url=server.url), tools=[pay]).run(
        "Go."
    )
    assert server.requests[0].json["cache_control"] == {"type": "ephemeral"}
    details = history_of(server.requests[1])[1]["reasoning_details"]
    assert details == [thought | {"text": "I owe 5.", "signature": "sealed"}]
    assert next(event.usd for event in run.events if hasattr(event, "usage")) == 0.25


async def test_ollamas_context_grows_to_the_models_limit_and_nothing_may_be_dropped(server):
    server.reply(ABOUT)
    server.default = Response({"error": "the input length exceeds the context length"}, 400)
    model = models.Ollama("m", base_url=server.url)
    with pytest.raises(ContextOverflow):
        await Agent(model).run("word " * 5000)
    bodies = [request.json for request in server.requests[1:]]
    assert [body["options"]["num_ctx"] for body in bodies] == [16_384, 32_768, 40_000]
    assert not any(body["truncate"] or body["shift"] for body in bodies) and model.window == 40_000


async def test_a_long_chat_request_that_ollama_answered_is_asked_again_on_its_own_route(server):
    def compatible(request):
        return Says("What question?")(request) | {"system_fingerprint": "fp_ollama"}

    server.reply(compatible, compatible, ABOUT, Says("Ok."), Says("Ok."))
    agent = Agent(models.OpenAIChat("m", base_url=f"{server.url}/v1", api_key=KEY))
    answers = [await answer(agent, prompt) for prompt in ("Hi.", "word " * 5000, "Hi.")]
    assert answers == ["What question?", "Ok.", "Ok."]
    assert [request.path for request in server.requests[2:]] == ["/api/show", *["/api/chat"] * 2]
    assert KEY in server.requests[-1].headers["Authorization"]


@pytest.mark.parametrize("kind", [models.OpenAIResponses, models.Anthropic])
async def test_the_other_formats_know_ollama_by_its_port(server, monkeypatch, kind):
    monkeypatch.setattr(dropping, "OLLAMA_PORT", server.server_port)
    server.reply(Says("What question?"), ABOUT, Says("Ok."))
    assert await answer(Agent(kind("m", base_url=f"{server.url}/v1")), "word " * 5000) == "Ok."
    assert server.requests[-1].json["truncate"] is False
