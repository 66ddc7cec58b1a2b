from baton.tools.index import ToolIndex
from baton.tools.tool import ToolSpec

TOPICS = ["weather", "flight", "hotel"]
SPECS = [ToolSpec(f"travel.find{topic.title()}", "", {}) for topic in TOPICS]


class Embedder:
    def __init__(self):
        self.texts, self.topics = [], TOPICS

    async def __call__(self, texts):
        self.texts += texts
        return [[float(f" {topic}" in text.lower()) for topic in self.topics] for text in texts]


async def test_a_small_catalogue_needs_no_embedding():
    assert await ToolIndex().most_relevant(SPECS, "hotel", 3, embed=None) == SPECS


async def test_the_nearest_tools_come_first_and_are_embedded_once_for_each_model():
    index, embed = ToolIndex(), Embedder()
    assert await index.most_relevant(SPECS, "a hotel", 2, embed) == [SPECS[2], SPECS[0]]
    assert await index.most_relevant(SPECS, "a flight", 1, embed) == [SPECS[1]]
    assert sum("find Hotel" in text for text in embed.texts) == 1
    for embed.topics in (TOPICS[::-1], ["rain", *TOPICS]):
        assert await index.most_relevant(SPECS, "a hotel", 1, embed) == [SPECS[2]]
