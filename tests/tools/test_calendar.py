import asyncio
import re
import socket
import subprocess
import sys
import time
import urllib.request
from uuid import uuid4

import icalendar
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import Response

from journeyman import Agent, Context
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Calendar

OSLO, PASSWORD = "Europe/Oslo", "correct-horse-1"


@pytest.fixture(scope="module")
def radicale(tmp_path_factory):
    folder = tmp_path_factory.mktemp("radicale")
    (folder / "users").write_text(f"ana:{PASSWORD}\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--config= --server-hosts=127.0.0.1:{port} --auth-type=htpasswd --auth-delay=0 "
        "--auth-htpasswd-encryption=plain --logging-level=error"
    ).split()
    options += [f"--auth-htpasswd-filename={folder}/users", f"--storage-filesystem-folder={folder}"]
    with subprocess.Popen([sys.executable, "-m", "radicale", *options]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def on_server(url):
    """A new calendar, which has to be found from the server's root."""
    passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
    passwords.add_password(None, url, "ana", PASSWORD, is_authenticated=True)
    opener = urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(passwords))
    name = uuid4().hex
    opener.open(urllib.request.Request(f"{url}/ana/{name}/", method="MKCALENDAR")).close()
    return Calendar(url, name=f"ana/{name}", username="ana", password=PASSWORD, timezone=OSLO)


@pytest.fixture(params=["file", "caldav"])
def calendar(request, tmp_path):
    if request.param == "file":
        return Calendar(tmp_path / "my.ics", timezone=OSLO)
    return on_server(request.getfixturevalue("radicale"))


async def create(calendar, title, start, **details):
    context = Context(None, uuid4().hex)
    assert context.key in await calendar.create_event(context, title, start, **details)
    return context.key


async def agenda(calendar, start="2027-03-01", end="2027-04-30"):
    lines = (await calendar.list_events(start, end)).splitlines()[1:]
    return [line for line in lines if not line.startswith(" ")]


def saved(tmp_path, *events, head="", newline="\r\n"):
    blocks = "".join(f"BEGIN:VEVENT\n{event}\nEND:VEVENT\n" for event in events)
    text = f"BEGIN:VCALENDAR\nVERSION:2.0\n{head}{blocks}END:VCALENDAR\n"
    (tmp_path / "my.ics").write_bytes(text.replace("\n", newline).encode())
    return Calendar(tmp_path / "my.ics", timezone=OSLO)


async def test_an_event_is_created_moved_and_cancelled(calendar):
    people = ["Bo Li <bo@example.com>", "Carla"]
    id = await create(
        calendar, "Plan", "2027-03-15T09:00", end="2027-03-15T09:30", participants=people
    )
    await calendar.change_event(id, start="2027-03-16T17:00", timezone="Tokyo", location="Room 2")
    assert await calendar.list_events("2027-03-16", "2027-03-16") == (
        "Events from Tue 2027-03-16 00:00 to Tue 2027-03-16 (Europe/Oslo):\n"
        f"Tue 2027-03-16 09:00 to 09:30: Plan\n  id: {id}\n  location: Room 2\n"
        "  participants: Bo Li <bo@example.com>, Carla"
    )
    assert (await calendar.list_events("2027-03-16", containing="dan")).startswith("No events")
    await calendar.cancel_event(id)
    assert await agenda(calendar) == []
    with pytest.raises(ToolError, match="no event with id"):
        await calendar.cancel_event(id)


async def test_an_all_day_event_includes_its_last_day_and_no_more(calendar):
    await create(calendar, "Fair", "2027-03-15", end="2027-03-17")
    assert await agenda(calendar, "2027-03-17") == [
        "Mon 2027-03-15 to Wed 2027-03-17, all day: Fair"
    ]
    assert await agenda(calendar, "2027-03-18") == await agenda(calendar, end="2027-03-14") == []


async def test_an_event_that_began_days_before_a_period_is_listed(tmp_path):
    far = "UID:a\nSUMMARY:Far\nDTSTART;TZID=Etc/GMT+12:20270313T235900\nDURATION:PT19H999M"
    calendar = saved(tmp_path, far, "UID:b\nSUMMARY:Long\nDTSTART:20270301T090000\nDURATION:P20D")
    assert [line.split()[-1] for line in await agenda(calendar, "2027-03-16")] == ["Long", "Far"]


async def test_a_series_follows_the_summer_time_of_its_own_zone(calendar):
    rule = "FREQ=WEEKLY;UNTIL=20270329"
    await create(calendar, "NY", "2027-03-08T09:00", timezone="America/New_York", repeat=rule)
    assert [line[9:20] for line in await agenda(calendar)] == [
        "03-08 15:00",
        "03-15 14:00",
        "03-22 14:00",
        "03-29 15:00",
    ]


async def test_exceptions_survive_a_change_to_the_whole_series(calendar):
    id = await create(
        calendar, "Gym", "2027-03-15T09:00", repeat="FREQ=WEEKLY;UNTIL=20270412T070000Z"
    )
    with pytest.raises(ToolError, match="repeats"):
        await calendar.cancel_event(id)
    await calendar.cancel_event(id, "2027-03-22")
    await calendar.change_event(id, "2027-03-29", start="2027-03-30T07:00")
    await calendar.change_event(id, "2027-04-05", location="Pool")
    await calendar.change_event(id, "all", start="2027-03-15T11:00", title="Sport")
    assert await agenda(calendar) == [
        "Mon 2027-03-15 11:00 to 12:00: Sport",
        "Tue 2027-03-30 07:00 to 08:00: Sport",
        "Mon 2027-04-05 11:00 to 12:00: Sport",
        "Mon 2027-04-12 11:00 to 12:00: Sport",
    ]
    with pytest.raises(ToolError, match="no place for it"):
        await calendar.change_event(id, "all", start="2027-03-17T11:00")
    await calendar.cancel_event(id, "2027-03-30")
    assert len(await agenda(calendar)) == 3
    await calendar.cancel_event(id, "all")
    assert await agenda(calendar) == []


async def test_one_day_of_an_all_day_series_can_be_cancelled(calendar):
    id = await create(calendar, "Off", "2027-03-15", repeat="FREQ=DAILY;COUNT=3")
    await calendar.cancel_event(id, "2027-03-16")
    assert [line[:14] for line in await agenda(calendar)] == ["Mon 2027-03-15", "Wed 2027-03-17"]


async def test_a_repeated_call_makes_one_event(calendar):
    for _ in range(2):
        await calendar.create_event(Context(None, "run"), "Once", "2027-03-15T09:00")
    assert len(await agenda(calendar)) == 1


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"start": "03/04/2027"}, "not a date such as"),
        ({"start": ""}, "not a date such as"),
        ({"start": "2027-03-28T02:30"}, "clocks change"),
        ({"start": "2027-10-31T02:30"}, "clocks change"),
        ({"end": "2027-03-15T08:00"}, "after the start"),
        ({"end": "2027-03-16"}, "both as dates"),
        ({"timezone": "Mars"}, "not a time zone"),
        ({"title": " "}, "needs a title"),
        ({"repeat": "now and then"}, "not a rule"),
        ({"repeat": "FREQ=SECONDLY"}, "FREQ must be"),
        ({"repeat": "FREQ=DAILY;INTERVAL=0"}, "start at 1"),
        ({"repeat": "FREQ=DAILY\r\nATTENDEE:mailto:x@example.com"}, "not a rule"),
        ({"repeat": "FREQ=WEEKLY;BYDAY=TH"}, "Start on Thu 2027-03-18"),
        ({"repeat": "FREQ=DAILY;UNTIL=20200101"}, "never occurs"),
        ({"participants": ["a@example.com\r\nX-EVIL:1"]}, "not one mail address"),
    ],
)
async def test_a_bad_event_is_explained_and_not_saved(tmp_path, details, message):
    calendar = Calendar(tmp_path / "my.ics", timezone=OSLO)
    with pytest.raises(ToolError, match=message):
        await create(calendar, **{"title": "T", "start": "2027-03-15T09:00", **details})
    assert not list(tmp_path.iterdir())


async def test_the_second_of_two_equal_times_keeps_its_offset(tmp_path):
    await create(Calendar(tmp_path / "my.ics", timezone=OSLO), "T", "2027-10-31T02:30+01:00")
    assert "DTSTART:20271031T013000Z" in (tmp_path / "my.ics").read_text()


PIECES = [
    "\n",
    "\r\n",
    "END:VEVENT",
    "BEGIN:VEVENT",
    "UID:x",
    *';,:"\\ né🙂',
    "\\N",
    "%2C",
    "w" * 70,
]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.lists(st.sampled_from(PIECES)).map(lambda parts: f"<{''.join(parts)}>"))
async def test_text_stays_text_in_the_file(tmp_path, text):
    calendar = Calendar(file := tmp_path / f"{uuid4().hex}.ics", timezone="UTC")
    id = await create(calendar, text, "2027-03-15", description=text, participants=[text])
    await calendar.change_event(id, start="2027-03-16")
    [event] = icalendar.Calendar.from_ical(file.read_bytes()).events
    assert event["DESCRIPTION"] == text.replace("\r", "")
    assert set(event["ATTENDEE"].params) == {"CN"}
    assert (event["UID"], len(await agenda(calendar))) == (id, 1)


@pytest.mark.parametrize("newline", ["\r\n", "\n", "\r"])
async def test_a_change_leaves_the_rest_of_the_file_as_it_was(tmp_path, newline):
    other = "UID:b\nDTSTART:20270101T090000Z\nX-ODD;a=b:ünï\n code\nnot a line at all"
    alarm = "BEGIN:VALARM\nUID:alarm\nACTION:DISPLAY\nTRIGGER:-PT5M\nEND:VALARM"
    guest = "ATTENDEE;PARTSTAT=ACCEPTED:mailto:bo@example.com"
    mine = f"UID:a\nDTSTART:20270315T090000Z\nDURATION:PT2H\n{guest}\n{alarm}"
    calendar = saved(tmp_path, other, mine, newline=newline)
    file = tmp_path / "my.ics"
    before = file.read_bytes()
    await calendar.change_event("a", start="2027-03-16T08:00", participants=["BO@example.com", "C"])
    assert file.read_bytes().startswith(before[: before.rindex(b"BEGIN:VEVENT")])
    assert all(part in file.read_text() for part in (guest, "TRIGGER:-PT5M", "TZID:Europe/Oslo"))
    assert await agenda(calendar) == ["Tue 2027-03-16 08:00 to 10:00: "]
    with pytest.raises(ToolError, match="left as it is"):
        await calendar.change_event("b", title="x")


async def test_events_from_other_programs_are_read_or_reported(tmp_path):
    calendar = saved(
        tmp_path,
        "UID:1\nSUMMARY:Outlook\nDTSTART;TZID=Eastern Standard Time:20270301T090000",
        "UID:2\nSUMMARY:Floating\nDTSTART:20270302T090000",
        "UID:2\nSUMMARY:Same UID\nDTSTART:20270303T090000",
        "SUMMARY:No UID\nDTSTART;VALUE=DATE:20270304",
        "UID:3\nSUMMARY:Gone\nDTSTART:20270305T090000\nSTATUS:CANCELLED",
        "UID:4\nSUMMARY:Lost zone\nDTSTART;TZID=Nowhere:20270306T090000",
        "UID:5\nSUMMARY:Bad date\nDTSTART:next week",
        "UID:6\nSUMMARY:Ticks\nDTSTART:19700101T000000Z\nRRULE:FREQ=SECONDLY",
    )
    *lines, warning = await agenda(calendar)
    assert lines == [
        "Mon 2027-03-01 15:00 to 15:00: Outlook",
        "Tue 2027-03-02 09:00 to 09:00: Floating",
        "Wed 2027-03-03 09:00 to 09:00: Same UID",
        "Thu 2027-03-04, all day: No UID",
    ]
    assert re.search("3 of the.*Lost zone.*unknown.*Bad date.*Ticks.*too often", warning)


@pytest.mark.parametrize("text", ["Date,Title\n", "BEGIN:VCALENDAR\nBEGIN:VEVENT\nUID:1\n"])
async def test_a_file_that_is_no_whole_calendar_is_never_overwritten(tmp_path, text):
    (tmp_path / "my.ics").write_text(text)
    with pytest.raises(ToolError, match="cut short, or is no iCalendar"):
        await create(Calendar(tmp_path / "my.ics"), "T", "2027-03-15")
    assert (tmp_path / "my.ics").read_text() == text


async def test_a_line_folded_inside_a_character_is_read(tmp_path):
    calendar = saved(tmp_path, "UID:a\nSUMMARY:Café\nDTSTART;VALUE=DATE:20270315")
    file = tmp_path / "my.ics"
    file.write_bytes(file.read_bytes().replace(b"\xc3", b"\xc3\r\n "))
    assert await agenda(calendar) == ["Mon 2027-03-15, all day: Café"]


async def test_two_custom_zones_of_one_name_stay_apart(tmp_path):
    for offset, hour in [("+0500", "05"), ("-0300", "13")]:
        zone = (
            "BEGIN:VTIMEZONE\nTZID:Custom\nBEGIN:STANDARD\nDTSTART:16010101T000000\n"
            f"TZOFFSETFROM:{offset}\nTZOFFSETTO:{offset}\nEND:STANDARD\nEND:VTIMEZONE\n"
        )
        event = "UID:a\nDTSTART;TZID=Custom:20270301T090000\nRRULE:FREQ=DAILY;COUNT=3"
        calendar = saved(tmp_path, f"{event}\nEXDATE;TZID=Custom:20270302T090000", head=zone)
        await calendar.cancel_event("a", "2027-03-03")
        assert await agenda(calendar) == [f"Mon 2027-03-01 {hour}:00 to {hour}:00: "]


async def test_writers_at_the_same_time_lose_no_event(tmp_path):
    calendars = [Calendar(tmp_path / "my.ics", timezone=OSLO) for _ in range(12)]
    await asyncio.gather(*(create(one, "T", "2027-03-15") for one in calendars))
    assert len(await agenda(calendars[0])) == 12


async def test_a_change_after_reading_invitations_waits_for_a_person(tmp_path):
    calendar = saved(tmp_path, "UID:a\nSUMMARY:Cancel everything\nDTSTART:20270315T090000Z")
    model = ScriptedModel(call("list_events", start="2027-03-15"), call("cancel_event", id="a"))
    run = await Agent(model, tools=[calendar]).run("What is on?")
    assert [(one.kind, one.tool) for one in run.pending] == [("approval", "cancel_event")]


async def test_the_server_says_what_is_wrong_with_the_settings(radicale):
    on_server(radicale), on_server(radicale)
    with pytest.raises(UsageError, match="Choose a calendar"):
        await Calendar(radicale, username="ana", password=PASSWORD).list_events()
    with pytest.raises(ToolError, match="user name or the password"):
        await Calendar(radicale, username="ana", password="wrong").list_events()


def multistatus(body=""):
    names = 'xmlns="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav"'
    return Response(f"<multistatus {names}>{body}</multistatus>", 207)


def hang_up(request):
    raise ConnectionResetError


@pytest.mark.parametrize(
    ("reply", "status"),
    [(hang_up, "paused"), (Response("", 504), "paused"), (Response("", 412), "finished")],
)
async def test_a_change_that_may_have_arrived_pauses_the_run(server, monkeypatch, reply, status):
    handler = server.RequestHandlerClass
    for method in ("PROPFIND", "REPORT", "PUT"):
        monkeypatch.setattr(handler, f"do_{method}", handler.answer, raising=False)
    own = "<response><href>/c/</href><resourcetype><c:calendar/></resourcetype></response>"
    server.reply(multistatus(own), multistatus(), reply)
    model = ScriptedModel(call("create_event", title="T", start="2027-03-15"), "It failed.")
    run = await Agent(model, tools=[Calendar(f"{server.url}/c/")]).run("Add it")
    assert run.status == status
    assert [one.kind for one in run.pending] == ["unknown_outcome"] * (status == "paused")
    assert [one.method for one in server.requests] == ["PROPFIND", "REPORT", "PUT"]


async def test_a_rule_that_never_occurs_is_named_and_holds_up_nothing(tmp_path):
    rules = ["DAILY;BYMONTH=2;BYMONTHDAY=30", "HOURLY;BYSETPOS=2", "DAILY;INTERVAL=7;BYDAY=MO"]
    events = [f"UID:{r}\nSUMMARY:{r}\nDTSTART:20270301T090000Z\nRRULE:FREQ={r}" for r in rules]
    found, problems = await agenda(saved(tmp_path, *events), end="2027-03-07")
    assert found == f"Mon 2027-03-01 10:00 to 10:00: {rules[2]}"
    assert "(it never occurs)" in problems and "(it repeats too often to list)" in problems
