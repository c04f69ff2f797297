import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "langchain_context_budget"


def listed():
    """In a row, a name without a folder is in the folder of the name before it."""
    section = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").partition("## Caches")[2]
    for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE):
        module = Path()
        for name in re.findall(r"`(.*?)`", cell):
            module = Path(name) if "/" in name else module.with_name(name)
            yield next(PACKAGE.glob(f"{module}.py"), PACKAGE / module / "__init__.py")


def test_the_table_of_caches_names_every_module_that_has_a_bounded_cache():
    bounded = re.compile(r"\b(?:(?:LRU|FIFO|TTL)Cache|lru_cache)\b")
    found = {path for path in PACKAGE.rglob("*.py") if bounded.search(path.read_text(encoding="utf-8"))}
    assert found and not found - set(listed())
    assert [path for path in listed() if not path.exists()] == []
