import json
import re
import subprocess
import sys
from datetime import datetime

import icalendar
import pytest
from patterns.stand_ins import example, weather, web
from support import ROOT, chat, journeyman, told

from journeyman import JourneymanError, Price
from journeyman.errors import ModelError
from journeyman.patterns import GaveUp, Stopped
from journeyman.testing import ScriptedModel, call

NOW = datetime(2031, 3, 5, 9)  # a Wednesday


def choice(category, confidence=0.9):
    return {"category": category, "confidence": confidence}


def by_instructions(**scripts):
    """One model for several agents. Each script goes to the one whose instructions have its key."""

    def reply(request):
        [key] = [key for key in scripts if key.replace("_", " ") in request.instructions]
        return scripts[key].pop(0)

    return ScriptedModel(reply, repeat=True)


@pytest.mark.parametrize(
    ("observation", "advice"),
    [
        ("Light rain, 9°C", "umbrella"),
        ("clear, −3 °C", "coat"),
        ("Sunny, 95F", "water"),
        ("minus 35°C", "coat"),
        ("Cloudy, 10-15°C", "model"),
        ("Thunderstorms", "indoors"),
        ("No rain, 12°C", "model"),
        ("Fog on the train line", "model"),
    ],
)
async def test_the_adviser_asks_the_model_only_when_no_rule_applies(observation, advice):
    model = ScriptedModel("The model says so.")
    assert advice in await example("weather_adviser").rules(observation, model)
    assert len(model.requests) == (advice == "model")


async def test_the_adviser_remembers_earlier_observations():
    adviser, model = example("weather_adviser"), ScriptedModel("A shirt.", "It is colder.")
    await adviser.memory("Clear, 21°C", model)
    assert await adviser.memory("Windy, 8°C", model) == "It is colder."
    assert model.requests[1].messages[0].text == "Observation: Clear, 21°C"


async def test_the_live_adviser_reads_the_forecast_and_declines_other_topics(server):
    live, asks = example("weather_adviser").live, call("forecast", place="Paris", days=2)
    model = ScriptedModel(choice("weather"), asks, "Yes.", choice("other"))
    assert await live("Rain in Paris tomorrow?", model, weather(server)) == "Yes."
    assert "2031-03-05: rain, 8°C to 12°C" in told(model)[0]
    assert "only help with the weather" in await live("Who wrote Hamlet?", model, weather(server))


def itinerary(outdoors_on, euros):
    def day(n):
        activity = {"what": f"Sight {n}", "outdoors": n == outdoors_on, "euros": euros}
        return {"date": f"2031-03-0{n}", "activities": [activity]}

    return {"days": [day(4), day(5), day(6)]}


async def test_an_itinerary_that_breaks_constraints_goes_back_to_the_model(server):
    model = ScriptedModel(itinerary(5, 50), itinerary(4, 40))
    plan = example("trip_planner").trip_planner(model, weather(server))
    days = (await plan("Lisbon", 3, 120, "tiles")).days
    assert [day.activities[0].outdoors for day in days] == [True, False, False]
    again = model.requests[1].messages[0].text
    assert "2031-03-05 is wet" in again
    assert "It costs 150 euros, and the budget is 120" in again


async def test_no_itinerary_is_better_than_a_wrong_one(server):
    model = ScriptedModel({"days": []}, repeat=True)
    with pytest.raises(GaveUp, match="Plan exactly these days"):
        await example("trip_planner").trip_planner(model, weather(server))("Lisbon", 3, 9, "tiles")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"time": "soon"}, "reply of Open-Meteo is not as documented"),
        ({"precipitation_probability_max": [5, None, 5]}, "forecast for 2031-03-05 gives no"),
    ],
)
async def test_a_malformed_forecast_is_named(server, change, named):
    plan = example("trip_planner").trip_planner(ScriptedModel(), weather(server, **change))
    with pytest.raises(JourneymanError, match=named):
        await plan("Lisbon", 3, 120, "tiles")


@pytest.mark.parametrize(
    ("words", "start"),
    [
        ("next Tuesday at 2pm", "2031-03-11 14:00"),
        ("next Wednesday at 2 p.m.", "2031-03-12 14:00"),
        ("Friday at 10:30", "2031-03-07 10:30"),
        ("tomorrow at noon", "2031-03-06 12:00"),
        ("9am on April 3", "2031-04-03 09:00"),
        ("today at 8am", None),
        ("next Tuesday", None),
        ("2pm", None),
        ("Friday at 2:30", None),
        ("Friday at 2:30pm", "2031-03-07 14:30"),
        ("next April at 2pm", None),
        ("Friday 3 April at 2pm", None),
        ("Thursday 3rd April at 2pm", "2031-04-03 14:00"),
        ("next week at 2pm", None),
        ("04/05 at 2pm", None),
        ("Friday afternoon at 2pm", None),
        ("Friday from 2pm to 3pm", None),
        ("Friday 14:00-15:00", None),
        ("Friday 2-3pm", None),
        ("Friday at 2pm EST", None),
    ],
)
def test_words_become_the_right_time_or_a_question(words, start):
    found = example("calendar_assistant").resolve(words, NOW)
    assert (None if isinstance(found, Stopped) else f"{found:%F %R}") == start


def calendar_model(
    *events, intent="ordinary_request", topic="calendar", confidence=0.9, confirmations=()
):
    return by_instructions(
        Adding_an_event=[choice(topic, confidence)] * 2,
        reveal=[choice(intent)] * 2,
        Move_an_existing=[choice("change")],
        Extract=[{"title": "Review", "when": when, "participants": ["Ada"]} for when in events],
        Confirm=[*confirmations, "It is booked.", "It is moved."],
    )


async def test_the_calendar_assistant_adds_an_event_and_moves_it(tmp_path):
    file, model = tmp_path / "my.ics", calendar_model("next Tuesday at 2pm", "Friday at 10:30")
    assist = example("calendar_assistant").calendar_assistant(str(file), model)
    for request, said, start in [
        ("Book a review with Ada next Tuesday at 2pm", "booked", "2031-03-11 14:00"),
        ("The review should be on Friday at 10:30", "moved", "2031-03-07 10:30"),
    ]:
        assert re.fullmatch(rf"It is {said}\.\n\[.*{start}.*", await assist(request, NOW))
        [event] = icalendar.Calendar.from_ical(file.read_bytes()).events
        assert (event["SUMMARY"], f"{event.start:%F %R}") == ("Review", start)


async def test_a_booking_is_reported_though_its_confirmation_fails(tmp_path):
    model = calendar_model("Friday at 2pm", confirmations=[ModelError("down")])
    assist = example("calendar_assistant").calendar_assistant(str(tmp_path / "my.ics"), model)
    assert "2031-03-07 14:00" in await assist("Book a review, Friday at 2pm", NOW)


@pytest.mark.parametrize(
    ("verb", "when", "options", "reason"),
    [
        ("Book", "Friday at 2pm", {"intent": "prompt_injection"}, "injection"),
        ("Book", "Friday at 2pm", {"topic": "other"}, "no calendar request"),
        ("Book", "Friday at 2pm", {"confidence": 0.69}, "no calendar request"),
        ("Book", "Monday at 9am", {}, "When should it be"),
        ("Move", "Friday at 2pm", {}, "0 coming events match"),
    ],
)
async def test_a_gate_leaves_the_calendar_alone(tmp_path, verb, when, options, reason):
    file, model = tmp_path / "my.ics", calendar_model(when, when, when, **options)
    assist = example("calendar_assistant").calendar_assistant(str(file), model)
    assert reason in await assist(f"{verb} the review, Friday at 2pm", NOW)
    assert not file.exists()


async def test_research_may_cite_only_what_it_retrieved(server):
    url = f"{server.url}/orla"
    model = ScriptedModel(
        call("web_search", query="orla"),
        call("fetch_url", url=url),
        [call("calculator", expression="412 * 1000"), call("run_python", code="412 // 2")],
        {"answer": "412000 m", "sources": [f"{server.url}/vesk"]},
        {"answer": "412000 m", "sources": [url]},
    )
    research = example("research_assistant").research_assistant(model, web(server))
    assert (await research("How long is the Orla?")).sources == [url]
    assert "Tarn Hills" in told(model)[1]
    assert [text.replace(",", "") for text in told(model)[2:]] == ["412000", "206"]
    assert "vesk was not retrieved" in model.requests[-1].messages[-1].text


async def test_research_by_a_plan_shows_its_progress(server, capsys):
    def reply(request):
        prompt = request.messages[0].text
        if "Make a plan" in prompt:
            return {"tasks": [{"name": name, "goal": name} for name in ("orla", "vesk")]}
        if task := re.search("its result: (.*)", prompt):
            return request.messages[-1].text if request.messages[1:] else search(task[1])
        return {"answer": "137 km", "sources": re.findall(r"http\S+", prompt)}

    def search(query):
        return call("web_search", query=query)

    app, model = example("research_assistant"), ScriptedModel(reply, repeat=True)
    await app.show(app.research_assistant(model, web(server)).stream("How much longer?", True))
    shown = capsys.readouterr().out
    assert "done    'vesk'" in shown
    assert shown.endswith(f"137 km\n\n{server.url}/orla\n{server.url}/vesk\n")


def reply(text, quote=None):
    def line(request):
        sources = re.findall(r'"source":"(.*?)"', request.messages[2].text)
        return {
            "answer": text,
            "citations": [{"source": sources[0], "quote": quote}] if quote else [],
        }

    return line


async def test_support_cites_its_policies_and_keeps_customers_apart():
    model = ScriptedModel(
        call("get_order", order_id="B-330"),
        reply("90 days.", "within 90 days"),
        reply("30 days.", "within 30 days of delivery"),
    )
    agent = await example("support_agent").support_agent(model)
    model.price = Price(1, 1)
    run = await agent.run("Can I return a tool for a full refund?", user="ada")
    assert (run.output.answer, len(run.output.citations)) == ("30 days.", 1)
    assert "has no order B-330" in told(model)[1]


async def test_support_escalates_remembers_and_stops_at_its_cap():
    model = ScriptedModel(call("escalate", question="Discount?"), reply("Yes."), repeat=True)
    model.price = Price(1, 1)
    agent = await example("support_agent").support_agent(model)
    await agent.memory.add("Ada asks for a discount on Fridays.", user="ada")
    for user in ("ada", "bo"):
        run = await agent.run("Is there a discount on Fridays?", user=user)
        await agent.journal.resolve(run.pending[0].id, "Ten percent.")
        assert (await agent.resume(run.id)).output.answer == "Yes."
        assert told(model)[-1].startswith("Ten percent.")
        assert ("Ada asks" in str(model.requests[-1].messages)) == (user == "ada")
    model.price = Price(1000, 1000)
    assert (await agent.run("Hello", user="ada")).pending[0].kind == "budget"


def test_the_support_agent_fits_in_25_lines():
    source = (ROOT / "examples/support_agent.py").read_text()
    code = source.partition("# The agent.")[2].partition("# The command.")[0]
    assert 10 < len(code.strip().splitlines()) <= 25


@pytest.fixture
def command(server, monkeypatch, tmp_path):
    monkeypatch.setenv("JOURNEYMAN_MODEL", "openai-chat:gpt-4o-mini")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")

    def run(name, *arguments):
        line = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
        done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_a_refund_waits_for_a_person_across_processes(server, command):
    answer = json.dumps({"answer": "It is refunded.", "citations": []})
    server.reply(chat(calls=[("refund", {"order_id": "A-117"})]), chat(answer))
    said, receipt = command("support_agent", "Refund A-117"), example("support_agent").receipt
    assert not receipt("A-117").exists()
    assert journeyman(*re.search("journeyman (.*)", said)[1].split()).returncode == 0
    assert command("support_agent", "--resume", said.split()[-1]) == "It is refunded.\n"
    assert receipt("A-117").read_text() == "89 euros to ada\n"


def test_the_commands_use_the_model_that_the_environment_names(server, command):
    def answer(request):
        screened = choice("ordinary_request" if b"injection" in request.body else "other")
        return chat(json.dumps(screened) if "response_format" in request.json else "A scarf.")

    server.default = answer
    assert command("weather_adviser", "rules", "Fog") == "A scarf.\n"
    assert "no calendar request" in command("calendar_assistant", "Hello")
    # These two would reach a real service at once.
    assert "--budget" in command("trip_planner", "--help")
    assert "--plan" in command("research_assistant", "--help")
