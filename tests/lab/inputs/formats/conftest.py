import json

import pytest


@pytest.fixture
def save(tmp_path):
    def save(saved, name="saved.jsonl"):
        values = saved if isinstance(saved, list) else [saved]
        text = saved if isinstance(saved, str) else "\n".join(json.dumps(v, default=str) for v in values)
        (file := tmp_path / name).write_text(text)
        return file

    return save
