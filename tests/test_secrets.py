import logging
import traceback
from dataclasses import dataclass

import pytest
from pydantic import SecretStr
from support import Response, chat

from journeyman import Agent, Context, JourneymanError, Secret
from journeyman.models import OpenAIChat

KEY = "test-key-0123456789"


@dataclass
class Deps:
    password: SecretStr


async def test_secrets_reach_no_journal_log_error_repr_or_model(server, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "journeyman")
    token = Secret('marked "token"')

    def leak(ctx: Context[Deps], fail: bool):
        text = f"{KEY} {token.get_secret_value()} {ctx.deps.password.get_secret_value()}"
        if fail:
            raise RuntimeError(text)
        return {"found": text}

    refusal = Response({"error": {"message": f"Bad key {KEY}"}}, 401)
    server.reply(chat(calls=[("leak", {"fail": False}), ("leak", {"fail": True})]), refusal)
    model = OpenAIChat("m", base_url=server.url, api_key=KEY)
    agent = Agent(model, tools=[leak], journal=tmp_path / "runs.db")
    deps = Deps(SecretStr("deps-password"))
    with pytest.raises(JourneymanError) as raised:
        await agent.run(f"Use {KEY}", deps=deps)
    seen = [
        *(
            file.read_bytes().decode("latin-1")
            for file in tmp_path.glob("runs.db*")
            if file.is_file()
        ),
        *traceback.format_exception(raised.value),
        *map(repr, [agent, model, token, raised.value.run.events, server.requests[1].body]),
        caplog.text,
    ]
    assert "[secret]" in caplog.text
    assert [s for s in (KEY, "marked ", "deps-password") if s in "".join(seen)] == []


async def test_a_secret_in_the_programs_own_error_leaves_no_trace():
    token = Secret("a-marked-token")

    def instructions(_):
        raise RuntimeError(token.get_secret_value())

    with pytest.raises(JourneymanError, match=r"\[secret\]") as raised:
        await Agent("local", instructions=instructions).run("go")
    assert token.get_secret_value() not in "".join(traceback.format_exception(raised.value))


async def test_a_placeholder_key_is_an_ordinary_word(server):
    server.reply(chat("ollama is running"))
    assert (
        await Agent(OpenAIChat("m", base_url=server.url, api_key="ollama"))("?")
        == "ollama is running"
    )
