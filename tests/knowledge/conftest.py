import pytest

from journeyman.index import Embedder


class Topics(Embedder):
    """One dimension for each topic, so that a test decides what is near to what."""

    name = "topics"
    topics = (("dog", "puppy"), ("car", "vehicle"), ("tea", "drink"))

    def __init__(self):
        self.seen = []

    async def embed(self, texts):
        self.seen += texts
        counts = [[sum(map(text.lower().count, words)) for words in self.topics] for text in texts]
        return [[*row, 0.01] for row in counts]


@pytest.fixture
def topics():
    return Topics()


@pytest.fixture(autouse=True)
def no_download(request, monkeypatch):
    heavy = request.node.get_closest_marker("heavy")
    monkeypatch.setenv("JOURNEYMAN_EMBEDDER", "" if heavy else "none")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "docs"
    (folder / "hr").mkdir(parents=True)
    (folder / "hr/leave.md").write_text(
        "# Leave\n\n## Holidays\n\nStaff get **25 days** of holiday.\nThey can't be sold.\n"
    )
    (folder / "pets.txt").write_text("A dog may come to the office on Fridays.")
    return folder
