"""Sending mail over SMTP."""

import os
import smtplib
import ssl
from collections.abc import Awaitable, Callable, Collection
from contextlib import closing, suppress
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate

from pydantic import SecretStr
from yarl import URL

from journeyman import secrets
from journeyman.context import Context
from journeyman.errors import ToolError, UsageError
from journeyman.models.transport import LOOPBACK
from journeyman.threads import in_thread
from journeyman.tools.addresses import mailbox
from journeyman.tools.toolbox import Toolbox, key_from_environment, one_line

MAX_RECIPIENTS, MAX_CHARACTERS = 50, 1_000_000


class Mail(Toolbox):
    """The tool `send_mail`, configured.

        Mail("smtp://mail.example.com", username="ana@example.com", password=password)

    Args:
        url: `smtp://HOST` (STARTTLS, port 587) or `smtps://HOST` (port 465). Without it, the
            settings are `SMTP_URL`, `SMTP_USER`, `SMTP_PASSWORD` and `SMTP_FROM`.
        sender: The From address, by default the user name.
        recipients: If given, the only addresses, or domains as in "@example.com", to write to.
        approval: Whether each mail needs a person's consent, or a function that decides.
        tls: For a server whose certificate is from your own authority.
        timeout: Seconds to wait for each answer of the server.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        sender: str | None = None,
        username: str | None = None,
        password: str | SecretStr | None = None,
        recipients: Collection[str] | None = None,
        approval: bool | Callable[..., bool | Awaitable[bool]] = True,
        tls: ssl.SSLContext | None = None,
        timeout: float = 30,
    ) -> None:
        self._url, self._sender, self._username = url, sender, username
        self._password = password and secrets.api_key(password)
        listed = [recipients] if isinstance(recipients, str) else recipients
        self._recipients = None if listed is None else {one.lower() for one in listed}
        self._tls, self._timeout = tls, timeout
        self._offer(self.send_mail, sends=True, approval=approval, timeout=4 * timeout)
        if url:
            self._settings()

    def _settings(self) -> tuple[URL, str, str, tuple[str, str]]:
        environment = {} if self._url else os.environ
        try:
            url = URL(self._url or environment.get("SMTP_URL", ""))
        except ValueError:
            url = URL()
        if url.scheme not in ("smtp", "smtps") or not url.host:
            raise UsageError("Mail needs a server such as smtp://mail.example.com, in SMTP_URL.")
        user = self._username or url.user or environment.get("SMTP_USER", "")
        password = url.password or environment.get("SMTP_PASSWORD", "")
        secret = self._password or key_from_environment(password)
        try:
            sender = mailbox(self._sender or environment.get("SMTP_FROM") or user)
        except ToolError:
            raise UsageError("Mail needs the sender's address, in sender or SMTP_FROM.") from None
        return url, user, secret.get_secret_value(), sender

    async def send_mail(
        self, ctx: Context, to: list[str], subject: str, body: str, cc: list[str] | None = None
    ) -> str:
        """Send an email in plain text.

        Args:
            to: Mail addresses.
        """
        url, user, password, sender = self._settings()
        people = {"To": [mailbox(one) for one in to], "Cc": [mailbox(one) for one in cc or ()]}
        addresses = list(dict.fromkeys(a for group in people.values() for _, a in group))
        if not to or len(addresses) > MAX_RECIPIENTS:
            raise ToolError(f"Give from 1 to {MAX_RECIPIENTS} recipients.")
        for address in map(str.lower, addresses if self._recipients is not None else ()):
            if not {address, address[address.index("@") :]} & (self._recipients or set()):
                raise ToolError(f"Nothing was sent, because mail to {address} is not allowed.")
        if len(body) > MAX_CHARACTERS or len(subject) > 500:
            raise ToolError(
                f"The limits are 500 characters of subject, {MAX_CHARACTERS:,} of body."
            )
        message = MIMEText("\r\n".join([*body.splitlines(), ""]), "plain", "utf-8")
        for name, group in {"From": [sender], **people}.items():
            if group:
                message[name] = ",\n ".join(formataddr((_words(n), a)) for n, a in group)
        message["Subject"] = _words(subject)
        message["Date"] = formatdate(localtime=True)
        message["Message-ID"] = f"<{ctx.key}@{sender[1].partition('@')[2]}>"
        data = message.as_bytes(policy=message.policy.clone(linesep="\r\n"))
        await in_thread(self._deliver, url, user, password, sender[1], addresses, data)
        return f"The mail server accepted the message to {', '.join(addresses)}."

    def _deliver(
        self, url: URL, user: str, password: str, sender: str, addresses: list[str], data: bytes
    ) -> None:
        host, tls, in_doubt = str(url.raw_host), self._tls or ssl.create_default_context(), False
        own = sender.partition("@")[2]  # or smtplib looks up this machine's name, and tells it
        try:
            with closing(
                smtplib.SMTP_SSL(host, url.port or 465, own, timeout=self._timeout, context=tls)
                if url.scheme == "smtps"
                else smtplib.SMTP(host, url.port or 587, own, self._timeout)
            ) as server:
                server.ehlo_or_helo_if_needed()
                if url.scheme == "smtp" and (self._tls or host not in LOOPBACK):
                    server.starttls(context=tls)
                    server.ehlo_or_helo_if_needed()
                if password:
                    server.login(user or sender, password)
                _expect(f"the sender {sender}", server.mail(sender))
                for address in addresses:  # all or none, so that a second try repeats nothing
                    _expect(address, server.rcpt(address))
                in_doubt = True
                code, words = server.data(data)
                in_doubt = not 400 <= code < 600
                if code != 250 and in_doubt:
                    raise smtplib.SMTPServerDisconnected
                _expect("the message", (code, words))
                with suppress(OSError):
                    server.quit()
        except smtplib.SMTPAuthenticationError:
            raise ToolError("Nothing was sent: the user name or password was refused.") from None
        except (OSError, UnicodeError) as error:
            if in_doubt and not isinstance(error, smtplib.SMTPDataError):
                raise TimeoutError("The mail server did not confirm the message.") from None
            cause = one_line(secrets.scrub(str(error)))
            raise ToolError(f"Nothing was sent: talking to {host} failed ({cause}).") from None


def _expect(what: str, reply: tuple[int, bytes]) -> None:
    if reply[0] // 100 != 2:
        words = one_line(reply[1].decode(errors="replace"))
        raise ToolError(f"Nothing was sent: the server refused {what} ({reply[0]} {words}).")


def _words(text: str) -> str:
    """For a header. Text that looks encoded is encoded too, or a reader would decode it."""
    text = " ".join(text.split())
    is_plain = text.isascii() and text.isprintable() and "=?" not in text
    return text if is_plain else Header(text, "utf-8", header_name="Subject").encode()


send_mail = Mail().send_mail
