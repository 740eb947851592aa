import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Response

from journeyman import JourneymanError
from journeyman.errors import BadKey, UsageError
from journeyman.index import Index, Item, OpenAIEmbedder


async def ids(index, query, **options):
    return [hit.item.id for hit in await index.search(query, **options)]


async def test_items_are_put_replaced_listed_and_deleted(place):
    index = Index(place)
    await index.put([Item("a", "red apples", {"n": [1, {"x": None}]}, "Fruit"), Item("b", "pears")])
    await index.put([Item("b", "green plums")])
    assert await index.get("a") == Item("a", "red apples", {"n": [1, {"x": None}]}, "Fruit")
    assert [item.text for item in await index.items()] == ["red apples", "green plums"]
    assert (await ids(index, "pear"), await ids(index, "plum")) == ([], ["b"])
    assert await index.delete("a", "missing") == 1
    assert (await index.count(), await index.get("a"), await ids(index, "fruit")) == (1, None, [])


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Un café à Zürich", "ZURICH"),
        ("Un cafe", "cafe\u0301"),
        ("Die Straße in Łódź", "strasse lodz"),
        ("北京是中国的首都", "首都"),
        ("我养了一只猫", "猫"),
        ("使用Python编程", "python"),
        ("서울은 수도입니다", "서울"),
        ("भारत की राजधानी", "राजधानी"),
        ("She was running", "runs"),
        ("getWeather(city_name)", "weather"),
        ("We use GitHub", "github"),
        ("Ask IT", "who runs IT"),
        ("To be or not to be", "to be"),
    ],
)
async def test_keywords_find_text_in_any_script(place, text, query):
    index = Index(place)
    await index.put([Item("it", text), Item("other", "Nothing 东方")])
    assert await ids(index, query) == ["it"]


@settings(max_examples=60)
@given(st.text() | st.text("\"'*^:()-+{}, ANDORNE\0\ud800"))
def test_any_query_is_just_text(noise):
    async def search():
        index = Index()
        await index.put([Item("a", f"zebra {noise}"), Item("b", "lion")])
        return await ids(index, f'NOT "zebra" {noise}')

    assert "a" in asyncio.run(search())


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"team": "hr"}, "a"),
        ({"team": ["hr", "it"], "year": {">": 2023}}, "b"),
        ({"year": {">=": 2023, "<": 2024}}, "a"),
        ({"year": 2024}, "b"),
        ({"tags": "y"}, "a"),
        ({"team": {"prefix": "h"}}, "ac"),
        ({"team": []}, ""),
        ({"' OR 1=1 --": "x"}, ""),
    ],
)
async def test_filters_bind_keywords_meaning_and_lists(place, topics, where, expected):
    index = Index(place, embedder=topics)
    await index.put(
        [
            Item("a", "dog", {"team": "hr", "year": 2023, "tags": ["x", "y"]}),
            Item("b", "puppy", {"team": "it", "year": "2024"}),
            Item("c", "dog", {"team": "help", "year": "unknown"}),
        ]
    )
    assert sorted(await ids(index, "dog", where=where)) == list(expected)
    assert [item.id for item in await index.items(where=where)] == list(expected)


async def test_numbers_compare_exactly_and_any_key_may_be_long(place):
    index, key = Index(place), os.urandom(3000).hex()
    numbers = {"a": 2**62, "b": 2**62 + 1, "c": 0.1 + 0.2, "d": 0.3, "e": [True, 1.0, "1"], "f": -5}
    await index.put([Item(id, "x", {key: number}) for id, number in numbers.items()])

    async def having(wanted):
        return "".join(item.id for item in await index.items(where={key: wanted}))

    wanted = [2**62 + 1, 0.3, {">": 0.3, "<=": 1}, {"<": 0}, {"<": "2"}]
    assert [await having(one) for one in wanted] == ["b", "d", "ce", "f", "e"]
    assert await index.delete(*numbers) == 6
    assert await having({">": -9}) == ""


async def test_numbers_are_found_as_tables_show_them(place):
    cells = {
        1250: ["1,250.00", "1,250", "$1,250", "1.250,00 €", "1\xa0250", "1'250.0", " 1250"],
        -1250000.5: ["-$1,250,000.50", "$-1250000.5", "-1.250.000,5"],
        1.25: ["1.250", "1,25"],
        0.125: ["0,125"],
    }
    texts = ["01250", "1,2,3", "12,50.0", "10.0.0.1", "1250 kg", "--5", "-", "$", ""]
    every = [cell for some in [*cells.values(), texts] for cell in some]
    await (index := Index(place)).put([Item(cell, "x", {"sum": cell}) for cell in every])
    for number, written in cells.items():
        assert [item.id for item in await index.items(where={"sum": number})] == written
    assert [item.id for item in await index.items(where={"sum": {"<": 1e99}})] + texts == every


@pytest.mark.parametrize("where", [{"a": {"$ne": 1}}, {"a": None}, {"a": {}}, "a = 1"])
async def test_a_filter_that_is_not_understood_is_refused(where):
    with pytest.raises(UsageError, match="filter"):
        await Index().search("x", where=where)


async def test_a_bad_item_stores_none_of_its_batch():
    index = Index()
    with pytest.raises(UsageError, match="'b' is not JSON"):
        await index.put([Item("a", "fine"), Item("b", "x", {"f": object()})])
    assert await index.count() == 0


async def test_meaning_finds_what_keywords_miss_and_tells_when_nothing_is_relevant(place, topics):
    index = Index(place, embedder=topics)
    await index.put([Item("dog", "Rex is a dog"), Item("car", "A red car")])
    hits = await index.search("my puppy")
    assert [(hit.item.id, hit.relevant) for hit in hits] == [("dog", True), ("car", False)]
    assert [hit.relevant for hit in await index.search("green tea")] == [False, False]


async def test_partitions_share_no_item_and_no_statistic(place, topics):
    index = Index(place, embedder=topics)
    ada = index.partition("ada")
    await ada.put([Item("1", "a dog named Rex"), Item("2", "a cat named Tom")])
    alone = await ada.search("dog named Tom")
    for other in (index, index.partition("Ada"), index.partition(""), ada.partition("")):
        assert await other.search("dog") == []
        await other.put([Item("1", "dog dog dog"), Item("3", "dog")])
        await other.delete("2")
    assert await ada.search("dog named Tom") == alone


@pytest.mark.parametrize("whole", [True, False])
async def test_what_is_erased_is_gone_from_the_file(tmp_path, topics, whole):
    index = Index(tmp_path / "index.db", embedder=topics)
    ada, bob = index.partition("ada@example.com"), index.partition("bob")
    for n in range(40):
        await ada.put([Item(f"{n}", f"quokka{n} " * 50, {"city": "Ouagadougou"})])
        await bob.put([Item(f"{n}", "wombat")])
    if whole:
        assert await ada.erase() == 40
    else:
        await ada.delete(*map(str, range(40)))
        await ada.scrub()
    assert len(await ids(bob, "wombat", k=99)) == 40
    index.close()
    data = b"".join(file.read_bytes() for file in tmp_path.glob("index.db*"))
    assert b"wombat" in data
    assert not [word for word in (b"quokka", b"Ouagadougou") if word in data]
    assert (b"ada@example" in data) is not whole


async def test_a_reader_sees_what_another_changed(place, tmp_path, topics):
    reader, writer = (Index(place or tmp_path / "index.db", embedder=topics) for _ in "ab")
    await writer.put([Item("0", "dog"), *(Item(f"{n}", "tea") for n in range(1, 4200))])
    assert await ids(reader, "puppy", k=1) == ["0"]
    await writer.put([Item("0", "car"), Item("new", "dog")])
    assert await ids(reader, "puppy", k=1) == ["new"]
    assert await ids(reader, "vehicle", k=1) == ["0"]


async def test_the_best_of_very_many_matches_is_found(place):
    index = Index(place)
    filler = [Item(f"{n}", f"order status {'open' if n % 2 else 'shut'}") for n in range(17000)]
    await index.put([*filler, Item("rare", "order walrus"), Item("both", "open shut", {"a": 1})])
    assert await ids(index, "order status walrus", k=1) == ["rare"]
    assert await ids(index, "open shut", k=1) == ["both"]
    assert await ids(index, "order open", where={"a": 1}) == ["both"]


async def test_processes_write_together_with_only_the_core_installed(tmp_path):
    code = """
import asyncio, sys
sys.modules.update(numpy=None, onnxruntime=None)
from journeyman.index import Index, Item
async def main(index):
    for n in range(20):
        await index.put([Item(f"{sys.argv[2]}{n}", "word")])
    assert await index.search("word")
asyncio.run(main(Index(sys.argv[1])))
"""
    file = tmp_path / "index.db"
    writers = [subprocess.Popen([sys.executable, "-c", code, file, n], env={}) for n in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(await ids(Index(file), "word", k=99)) == 60


def test_an_index_in_memory_leaves_no_warning_at_exit():
    code = "from journeyman.index import Index; kept = Index(embedder=None)"
    ended = subprocess.run([sys.executable, "-X", "dev", "-c", code], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")


async def test_items_from_before_there_was_an_embedder_are_embedded(tmp_path, topics):
    await Index(tmp_path / "index.db").put([Item("a", "dog")])
    assert await ids(Index(tmp_path / "index.db", embedder=topics), "puppy") == ["a"]


async def test_a_changed_embedder_is_refused_until_all_is_embedded_again(place, topics):
    index = Index(place, embedder=topics)
    await index.put([Item("a", "dog"), Item("b", "car")])
    topics.topics = topics.topics[::-1][1:]
    with pytest.raises(UsageError, match="another length"):
        await index.search("puppy")
    topics.name = "newer"
    for refused in (index.search("puppy"), index.put([Item("c", "tea")])):
        with pytest.raises(UsageError, match="embedded with topics, not newer"):
            await refused
    assert await index.embed() == 2
    assert await ids(index, "puppy") == ["a", "b"]


async def test_another_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mine.db")) as db:
        db.execute("CREATE TABLE mine (x)")
    before = (tmp_path / "mine.db").read_bytes()
    with pytest.raises(JourneymanError, match="not a search index"):
        await Index(tmp_path / "mine.db").put([Item("a", "x")])
    assert (tmp_path / "mine.db").read_bytes() == before


async def test_a_provider_embeds_with_retries_and_without_the_environments_key(server, monkeypatch):
    def embeddings(request):
        vectors = [[1, 0] if "car" in text else [0, 1] for text in request.json["input"]]
        return {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)][::-1]}

    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    server.reply(Response({"error": "slow down"}, 429, {"retry-after": "0"}))
    server.default = embeddings
    index = Index(embedder=OpenAIEmbedder("small", base_url=f"{server.url}/v1"))
    await index.put([Item("car", "car"), Item("dog", "dog")])
    assert await ids(index, "puppy") == ["dog", "car"]
    last = server.requests[-1]
    assert (last.path, last.json) == ("/v1/embeddings", {"model": "small", "input": ["puppy"]})
    assert "Authorization" not in last.headers
    server.default = Response({"error": "no"}, 401)
    with pytest.raises(BadKey):
        await index.search("puppy")
