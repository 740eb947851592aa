"""Real llama-server and real Ollama, serving SmolLM2."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import pytest
from providers.formats import answer, both_ways
from support import ROOT

from journeyman import Agent, Limits, Media, ModelCall, Settings, models, tool
from journeyman.errors import ContextOverflow, UnknownModel, UsageError
from journeyman.messages import Assistant, User
from journeyman.models import transport
from journeyman.models.local import gguf_path
from journeyman.models.schemas import Explained

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
TINY, SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{n}-Instruct" for n in ("135M", "360M", "1.7B"))
STEADY = Settings(temperature=0, max_tokens=100)

# SmolLM2's own template has no place for tools. These give it one, with a worked example.
EXAMPLE = """Call a tool like this, then answer from its result.<|im_end|>
<|im_start|>user
What time is it in Lima?<|im_end|>
<|im_start|>assistant
<tool_call>
{"name": "clock", "arguments": {"city": "Lima"}}
</tool_call><|im_end|>
<|im_start|>user
Result: 09:30<|im_end|>
<|im_start|>assistant
It is 09:30 in Lima.<|im_end|>
"""
JINJA = (
    """{% if tools %}<|im_start|>system
Tools:{% for tool in tools %} {{ tool.function | tojson }}{% endfor %} """
    + EXAMPLE
    + """{% endif %}{% for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}
{{ 'Result: ' if m.role == 'tool' else '' }}\
{% if m.content is string %}{{ m.content }}\
{% else %}{% for part in m.content or [] %}{{ part.text }}{% endfor %}{% endif %}\
{% for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
)
GO = (
    """{{ if .Tools }}<|im_start|>system
Tools:{{ range .Tools }} {{ json .Function }}{{ end }} """
    + EXAMPLE
    + """{{ end }}{{ range .Messages }}<|im_start|>\
{{ if eq .Role "tool" }}user
Result: {{ else }}{{ .Role }}
{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
)


def program(service, name):
    folder = Path(os.environ.get("SERVICES", ROOT / ".services"), service, "bin")
    return shutil.which(name, path=folder) or pytest.skip("needs .ci/services/model-servers.sh")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, port, ready, **options):
    url, quiet = f"http://127.0.0.1:{port}", subprocess.DEVNULL
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(
        list(map(str, command)), stdout=quiet, stderr=quiet, **options
    ) as process:
        try:
            while True:
                assert process.poll() is None, f"{command[0]} ended"
                with suppress(OSError), direct.open(url + ready):
                    break
                time.sleep(0.1)
            yield url
        finally:
            process.terminate()


def llama_server(source, *options):
    port, command = free_port(), program("llama.cpp", "llama-server")
    flags = ["-m", gguf_path(source), "--port", port, "-c", 2048, "-np", 1, "-t", 1, "--offline"]
    return serving([command, *flags, "--no-warmup", *options], port, "/health")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    template = tmp_path_factory.mktemp("llama") / "tools.jinja"
    template.write_text(JINJA)
    with llama_server(SMALL, "--jinja", "--chat-template-file", template) as url:
        yield url


@contextmanager
def ollama_server(home, source, **files):
    port, command = free_port(), program("ollama", "ollama")
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    start = f"FROM {gguf_path(source)}\nPARAMETER num_thread 1\nPARAMETER stop <|im_end|>\n"
    with serving([command, "serve"], port, "/", env=env) as url:
        for name, text in files.items():
            (home / "Modelfile").write_text(start + text)
            subprocess.run(
                [command, "create", name], cwd=home, env=env, capture_output=True, check=True
            )
        yield url
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    files = {"tools": f'TEMPLATE """{GO}"""', "narrow": "PARAMETER num_ctx 128", "plain": ""}
    with ollama_server(tmp_path_factory.mktemp("ollama"), SMALL, **files) as url:
        yield url


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("large"), LARGE, large="") as url:
        yield url


@pytest.fixture(scope="module", params=["llamacpp", "ollama"])
def toolless(request):
    """A small model with its own template, which has no place for tools."""
    if request.param == "ollama":
        yield models.Ollama("plain", base_url=request.getfixturevalue("ollama"), window=2048)
    else:
        with llama_server(SMALL) as url:
            yield models.LlamaCpp("smol", base_url=url)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    @tool(effect="read")
    def weather(city: str) -> str:
        """Get the weather in a city."""
        asked.append(city)
        return "17 degrees and foggy"

    return weather


async def round_trip(model, weather, asked, stream=False):
    agent = Agent(model, tools=[weather], settings=STEADY, limits=Limits(steps=4))
    assert "17" in await answer(agent, "What is the weather in Oslo?", stream, conversation="c")
    assert asked == ["Oslo"]
    return agent


@both_ways
@pytest.mark.parametrize("kind", ["LlamaCpp", "OpenAIChat", "OpenAIResponses", "Anthropic"])
async def test_a_tool_round_trip_on_llama_server(llama, kind, stream, weather, asked):
    model = getattr(models, kind)("smol", base_url=f"{llama}/v1", retries=0)
    agent = await round_trip(model, weather, asked, stream)
    assert "tools" not in model.lacks
    assert stream or await answer(agent, "Say thanks.", conversation="c")


@both_ways
@pytest.mark.parametrize("kind", ["Ollama", "OpenAIChat", "OpenAIResponses", "Anthropic"])
async def test_a_tool_round_trip_on_ollama(ollama, kind, stream, weather, asked):
    model = getattr(models, kind)("tools", base_url=f"{ollama}/v1", window=4096)
    agent = await round_trip(model, weather, asked, stream)
    assert "tools" not in model.lacks
    assert stream or await answer(agent, "Say thanks.", conversation="c")


async def test_ollama_reads_a_history_beyond_its_context_or_says_that_it_cannot(ollama):
    history = [User("Count: " + "1, " * 60), Assistant("Done.")]

    async def tokens(model):
        agent = Agent(model, settings=Settings(stop=" ", temperature=0))
        return (await agent.run("Say hello.", history=history)).usage.input_tokens

    assert await tokens(models.Ollama("narrow", base_url=ollama, window=512)) > 180
    with pytest.raises(ContextOverflow):
        await tokens(models.Ollama("narrow", base_url=ollama, window=128))


async def test_ollama_is_not_sent_what_it_would_ignore_or_lacks(ollama):
    with pytest.raises(UsageError, match="only text"):
        await Agent(models.Ollama("narrow", base_url=ollama)).run(["?", Media("image/png", b"x")])
    with pytest.raises(UnknownModel):
        await Agent(models.Ollama("absent", base_url=ollama)).run("?")


@pytest.mark.parametrize("way", ["react", "steps"])
async def test_a_protocol_finishes_a_task_on_a_model_without_tools(large, way, weather, asked):
    model = models.resolve(f"{way}:ollama:large", base_url=large)
    await round_trip(model, weather, asked, stream=True)


async def test_a_small_model_is_guided_unasked_to_a_call_that_fits_its_schema(
    toolless, monkeypatch
):
    @tool(effect="read")
    def price(size: Literal["SIZE_S", "SIZE_L"]) -> str:
        """Get the price of a pizza."""

    sent = []
    monkeypatch.setattr(transport, "taps", [lambda url, body, *_: sent.append(body)])
    settings = Settings(tool_choice="required", max_tokens=400)
    question = User("What does a large pizza cost?")
    reply = await toolless.complete(
        ModelCall(toolless, [question], "", [price.spec], None, settings)
    )
    assert b"<tool_call>" in sent[-1]
    assert {call.name for call in reply.message.calls} == {"price"}
    valid = [{"size": "SIZE_S"}, {"size": "SIZE_L"}]
    assert all(call.arguments in valid for call in reply.message.calls)


async def test_a_schema_is_enforced_whose_root_is_an_array_or_a_string_with_a_pattern(toolless):
    async def written(**schema):
        call = ModelCall(toolless, [User("Say hello.")], output=Explained(schema), settings=STEADY)
        return json.loads((await toolless.complete(call)).message.text)

    pattern = r"^Calculate: [0-9(][0-9 .()*/+-]{2,8}$"
    assert re.match(pattern, await written(type="string", pattern=pattern))
    items = {"anyOf": [{"const": "qx"}, {"const": "qz"}]}
    assert await written(type="array", items=items, minItems=1, maxItems=1) in (["qx"], ["qz"])


async def test_tools_reach_the_model_although_llama_servers_template_ignores_them(weather):
    with llama_server(TINY) as url:
        for kind in (models.LlamaCpp, models.OpenAIChat):
            model = kind("smol", base_url=f"{url}/v1")
            call = ModelCall(
                model, [User("Hi")], tools=[weather.spec], settings=Settings(max_tokens=1)
            )
            assert (await model.complete(call)).usage.input_tokens > 150
