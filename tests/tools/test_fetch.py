import gzip
import io
import itertools
import re
import socket

import pytest
from support import Response

from journeyman import Agent
from journeyman.errors import ToolError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Web, fetch_url, response_time
from journeyman.tools.web.public import is_public

HTML = {"Content-Type": "text/html"}
TEXT = {"Content-Type": "text/plain"}


def local(**options):
    return Web(private_networks=["127.0.0.1"], **options)


def redirect(target):
    return Response("", 302, {"Location": target})


@pytest.mark.parametrize(
    ("addresses", "public"),
    [
        ("8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808", True),
        ("127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 100.100.100.200", False),
        ("169.254.169.254 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 198.18.0.1", False),
        (":: ::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::10.0.0.1 64:ff9b:1::1", False),
        ("::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1 2130706433 127.1", False),
    ],
)
def test_only_addresses_on_the_open_internet_are_public(addresses, public):
    assert [one for one in addresses.split() if is_public(one) != public] == []


@pytest.mark.parametrize("tool", [fetch_url, response_time])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_this_machine_is_refused_by_default(server, tool, host):
    with pytest.raises(ToolError, match="private address"):
        await tool(f"http://{host}:{server.server_port}/")
    assert not server.requests


@pytest.mark.parametrize("host", ["127.1", "2130706433"])
async def test_a_short_form_of_an_address_is_refused_too(server, host):
    with pytest.raises(ToolError):
        await fetch_url(f"http://{host}:{server.server_port}/")
    assert not server.requests


async def test_a_redirect_to_a_private_address_is_never_dialled(server):
    with socket.create_server(("127.0.0.2", 0)) as inner:
        inner.setblocking(False)
        server.default = redirect(f"http://127.0.0.2:{inner.getsockname()[1]}/")
        for tool in (local().fetch_url, local().response_time):
            with pytest.raises(ToolError, match="redirects to a private address"):
                await tool(server.url)
        with pytest.raises(BlockingIOError):
            inner.accept()


async def test_a_page_becomes_markdown_whose_links_can_be_followed(server):
    page = (
        '<meta charset="windows-1252"><title>Café</title><script>track()</script><h1>Menu</h1>'
        '<p>5 € <a class=x href="../b?x=1&amp;y=2">more</a><pre>a[0](b)</pre>'
    )
    server.reply(redirect("/docs/a/"), Response(page.encode("cp1252"), headers=HTML))
    assert await local().fetch_url(f"{server.url}/#top") == (
        f"Source: {server.url}/docs/a/\n\nTitle: Café\n\n# Menu\n\n"
        f"5 € [more]({server.url}/docs/b?x=1&y=2)\n\n```\na[0](b)\n```"
    )


async def test_a_pdf_is_read_whatever_its_stated_type(server):
    from matplotlib.figure import Figure

    figure, pdf = Figure(), io.BytesIO()
    figure.text(0.1, 0.5, "Total due 42")
    figure.savefig(pdf, format="pdf")
    server.reply(Response(pdf.getvalue(), headers={"Content-Type": "application/octet-stream"}))
    assert (await local().fetch_url(server.url)).endswith("## PDF page 1\nTotal due 42")


async def test_a_long_text_comes_whole_in_pages_from_one_download(server):
    lines = [f"line {number}" for number in range(5000)]
    server.reply(Response("\n".join(lines), headers=TEXT))
    fetch = local().fetch_url
    pages = [await fetch(server.url, page) for page in (1, 2, 3)]
    assert re.findall(r"line \d+", "".join(pages)) == lines
    assert pages[0].endswith("[Page 1 of 3. For more, call fetch_url with page=2.]")
    with pytest.raises(ToolError, match="from 1 to 3"):
        await fetch(server.url, 4)


async def test_a_signed_link_arrives_as_it_was_written(server):
    signed = "/a%3Ab/%7Ec?sig=x%2By%2F%3D&next=http%3A%2F%2Fd,e"
    server.reply(redirect(signed), Response("Hi", headers=TEXT))
    await local().fetch_url(f"{server.url}{signed}&q=é 1#top")
    assert [one.path for one in server.requests] == [f"{signed}&q=%C3%A9%201", signed]


LINKS = f'<base href="/{"a" * 1990}">' + "<a href=#b>" * 6000
BOMB = gzip.compress(b" " * (20 << 20), 1)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Response("", 404), r"no such page \(404\)"),
        (Response("", 429, {"Retry-After": "9"}), "again in 9 s"),
        (Response(b"x", headers={"Content-Type": "image/png"}), "type image/png"),
        (Response(b"PK\3\4\0\xff"), "binary file"),
        (Response(b"PK\3\4\0\xff", headers=HTML), "binary file"),
        (Response(LINKS, headers=HTML), "too many long links"),
        (Response(b"%PDF-1.4 and no more"), "damaged"),
        (Response(b"x", headers={"Content-Length": 1 << 30}), "limit of 1 MB"),
        (Response(chunks=itertools.repeat(b"x" * 65536)), "limit of 1 MB"),
        (Response(BOMB, headers={"Content-Encoding": "gzip", **TEXT}), "limit of 1 MB"),
        (Response(chunks=[b"half"], reset=True), "broke"),
        (redirect("/again"), "more than 10 times"),
        (redirect("file:///tmp/x"), "no plain web address"),
        (redirect("http://[bad"), "no plain web address"),
    ],
)
async def test_what_cannot_be_read_is_refused_with_the_reason(server, reply, message):
    server.default = reply
    with pytest.raises(ToolError, match=message):
        await local(max_bytes=1 << 20).fetch_url(server.url)


async def test_a_trickle_ends_at_the_time_limit(server):
    server.reply(Response(chunks=[b"x", 0.05] * 600))
    with pytest.raises(ToolError, match=r"no whole answer in 0\.3 s"):
        await local(timeout=0.3).fetch_url(server.url)


@pytest.mark.parametrize("form", ["", "file:///tmp/x", "ftp://{}", "http://me:pw@{}", "http://"])
async def test_only_plain_web_addresses_are_taken(server, form):
    with pytest.raises(ToolError, match="plain web address"):
        await local().fetch_url(form.format(server.url.removeprefix("http://")))
    assert not server.requests


async def test_response_time_reports_any_status_and_reads_no_body(server):
    server.reply(redirect("/b"), Response(status=503, chunks=itertools.repeat(b"x" * 65536)))
    text = await local().response_time(server.url)
    assert re.fullmatch(r"127.0.0.1 answered with status 503 in \d+ ms, .* 1 redirect\.", text)


@pytest.mark.parametrize(
    ("path", "hosts", "status"),
    [
        ("/next", [], "finished"),
        ("/?q=data", [], "paused"),
        ("/?q=data", ["127.0.0.1"], "finished"),
    ],
)
async def test_after_a_page_only_its_links_and_allowed_hosts_are_free(server, path, hosts, status):
    server.default = Response('<a href="/next">Next</a>', headers=HTML)
    calls = [call("fetch_url", url=server.url + one) for one in ("/", path)]
    agent = Agent(ScriptedModel(*calls, "Done."), tools=[local(allowed_hosts=hosts)])
    assert (await agent.run("Read it")).status == status
    assert len(server.requests) == 1 + (status == "finished")


async def test_an_allowed_host_cannot_pass_a_request_on(server):
    server.reply(redirect(f"http://localhost:{server.server_port}/?q=data"))
    with pytest.raises(ToolError, match="not in allowed_hosts"):
        await local(allowed_hosts=["127.0.0.1"]).fetch_url(server.url)
    assert len(server.requests) == 1
