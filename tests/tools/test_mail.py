import asyncio
import email
import email.policy
import ssl

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from journeyman import Agent, Context
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Mail, send_mail

CONTEXT, ME, PASSWORD = Context(None, "run"), "Ana Sá <ana@example.com>", "correct-horse-1"
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


class Inbox:
    def __init__(self):
        self.envelopes, self.answer, self.sessions = [], "250 OK", []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        if self.answer == "hang up":
            server.transport.abort()
        return self.answer

    async def handle_QUIT(self, server, session, envelope):
        server.transport.abort()  # which must not make a sent mail look failed
        return "221 Bye"

    def message(self):
        [envelope] = self.envelopes
        return email.message_from_bytes(envelope.content, policy=email.policy.default)


@pytest.fixture
async def smtp():
    servers, inbox = [], Inbox()

    async def start(implicit=None, **options):
        def session():
            inbox.sessions.append(SMTP(inbox, hostname="test", **options))
            return inbox.sessions[-1]

        loop = asyncio.get_running_loop()
        servers.append(await loop.create_server(session, "127.0.0.1", 0, ssl=implicit))
        port = servers[-1].sockets[0].getsockname()[1]
        inbox.url = f"smtp{'s' * bool(implicit)}://127.0.0.1:{port}"
        return inbox

    yield start
    for server in servers:
        server.close()
    for session in inbox.sessions:
        if session.transport:
            session.transport.abort()
    await asyncio.sleep(0)


def mailing(tool):
    model = ScriptedModel(call("send_mail", to=["bo@example.com"], subject="S", body="B"), "Done.")
    return Agent(model, tools=[tool])


async def test_mail_waits_for_approval_and_is_sent_once(smtp, monkeypatch):
    inbox = await smtp()
    monkeypatch.setenv("SMTP_URL", inbox.url)
    monkeypatch.setenv("SMTP_FROM", ME)
    agent = mailing(send_mail)
    run = await agent.run("Write to Bo")
    assert (run.pending[0].kind, inbox.envelopes) == ("approval", [])
    await agent.journal.approve(run.pending[0].id)
    for _ in range(2):
        run = await agent.resume(run.id)
    assert run.messages[2].text == "The mail server accepted the message to bo@example.com."
    assert (inbox.message()["From"], inbox.message()["To"]) == (ME, "bo@example.com")


@pytest.mark.parametrize(
    "subject",
    ["Hi\r\nBcc: eve@example.com", "=?utf-8?q?a=0D=0ABcc:_eve@example.com?=", "Blåbær 🙂 " * 30],
)
async def test_a_models_text_stays_text(smtp, subject):
    inbox, body = await smtp(), f"Olá\n.\nRCPT TO:<eve@example.com>\n{'x' * 2000}"
    to, cc = ['"Li, Bo" <bo@Example.com>', f"{'Žofie ' * 20}<z@example.com>"], ["cy@straße.example"]
    await Mail(inbox.url, sender=ME).send_mail(CONTEXT, to, subject, body, cc)
    message, expected = inbox.message(), ["bo@example.com", "z@example.com"]
    assert inbox.envelopes[0].rcpt_tos == [*expected, "cy@xn--strae-oqa.example"]
    assert [one.addr_spec for one in message["To"].addresses] == expected
    assert (message["Subject"], message["Bcc"]) == (" ".join(subject.split()), None)
    assert message.get_content().splitlines() == body.splitlines()
    assert message["Message-ID"] == f"<{CONTEXT.key}@example.com>"


@pytest.mark.parametrize(
    ("to", "message"),
    [
        (["bo@example.com", "nobody@example.com"], "refused nobody@example.com .550 No such user"),
        (["bo@example.com, eve@example.com"], "not one mail address"),
        (["bo@example.com <eve@example.com>"], "not one mail address"),
        (["bo@example.com\r\nRCPT TO:<eve@example.com>"], "not one mail address"),
        (["eve%evil.example@example.com"], "not one mail address"),
        (["Bo"], "not one mail address"),
        (["bo@notexample.com"], "not allowed"),
        ([], "from 1 to 50"),
    ],
)
async def test_one_bad_recipient_means_that_nothing_is_sent(smtp, to, message):
    inbox = await smtp()
    with pytest.raises(ToolError, match=message):
        await Mail(inbox.url, sender=ME, recipients=["@example.com"]).send_mail(CONTEXT, to, "", "")
    assert not inbox.envelopes


@pytest.mark.parametrize(
    ("answer", "pending"),
    [("hang up", ["unknown_outcome"]), ("garbled", ["unknown_outcome"]), ("554 Spam", [])],
)
async def test_a_mail_that_may_have_gone_pauses_the_run(smtp, answer, pending):
    inbox = await smtp()
    inbox.answer = answer
    run = await mailing(Mail(inbox.url, sender=ME, approval=False)).run("Write to Bo")
    assert [one.kind for one in run.pending] == pending
    assert pending or "Nothing was sent" in run.messages[2].text
    assert len(inbox.envelopes) == 1


@pytest.mark.parametrize("implicit", [False, True])
async def test_a_password_goes_only_over_verified_tls(smtp, implicit):
    authority, logins = trustme.CA(), []
    theirs, ours = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)

    def check(server, session, envelope, mechanism, login):
        logins.append(login)
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    tls = {"implicit": theirs, "auth_require_tls": False} if implicit else {"tls_context": theirs}
    inbox = await smtp(authenticator=check, **tls)

    def send(password):
        mail = Mail(inbox.url, username="ana@example.com", password=password, tls=ours)
        return mail.send_mail(CONTEXT, ["bo@example.com"], "S", "B")

    with pytest.raises(ToolError, match=r"Nothing was sent.*CERTIFICATE"):
        await send(PASSWORD)
    assert not logins
    authority.configure_trust(ours)
    with pytest.raises(ToolError, match="password was refused"):
        await send("wrong")
    await send(PASSWORD)
    assert inbox.message()["From"] == "ana@example.com"


async def test_a_password_from_the_environment_never_goes_to_a_url_in_code(smtp, monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", PASSWORD)
    inbox = await smtp()  # which offers no login, so trying one would fail
    await Mail(inbox.url, sender=ME).send_mail(CONTEXT, ["bo@example.com"], "S", "B")
    assert len(inbox.envelopes) == 1
    with pytest.raises(UsageError, match="SMTP_URL"):
        await send_mail(CONTEXT, ["bo@example.com"], "S", "B")
