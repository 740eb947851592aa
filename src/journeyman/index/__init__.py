"""The one search index, which documents, memory and tool search share."""

from journeyman.index.embedders import Embedder, LocalEmbedder, OpenAIEmbedder
from journeyman.index.items import Hit, Item, Source, Where
from journeyman.index.search import EmbedderChoice, Index

__all__ = [
    "Embedder",
    "EmbedderChoice",
    "Hit",
    "Index",
    "Item",
    "LocalEmbedder",
    "OpenAIEmbedder",
    "Source",
    "Where",
]
