"""all-MiniLM-L6-v2 as LangChain embeddings, for scoring lookup with them.

    CONTEXT_BUDGET_LOOKUP_EMBEDDINGS=benchmarks.minilm:embeddings \\
        uv run --group bench context-budget compare QUESTIONS --policy excerpts

The model is downloaded from https://huggingface.co/Xenova/all-MiniLM-L6-v2. docs/compare.md describes
QUESTIONS, and says where the public conversations are published.
"""

from functools import cache

from huggingface_hub import hf_hub_download
from langchain_core.embeddings import Embeddings
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


class MiniLM(Embeddings):
    def __init__(self):
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(256)
        self._session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
        # A replay asks the same questions at several windows.
        self._embed = cache(self._mean_of_tokens)

    def embed_documents(self, texts):
        return [*map(self._embed, texts)]

    def embed_query(self, text):
        return self._embed(text)

    def _mean_of_tokens(self, text):
        own = self._tokenizer.encode(text)
        inputs = {
            "input_ids": [own.ids],
            "attention_mask": [own.attention_mask],
            "token_type_ids": [own.type_ids],
        }
        return self._session.run(None, inputs)[0][0].mean(axis=0).tolist()


embeddings = MiniLM()
