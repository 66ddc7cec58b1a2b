"""Mean-pooled sentence embeddings, on the PyTorch that comes with the vLLM image."""

import os

import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from transformers import AutoModel, AutoTokenizer


class TritonPythonModel:
    def initialize(self, args):
        name = os.environ.get("EMBEDDING_MODEL") or "sentence-transformers/all-MiniLM-L6-v2"
        on_gpu = args["model_instance_kind"] == "GPU"
        self._device = f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModel.from_pretrained(name).to(self._device).eval()

    def execute(self, requests):
        rows = [pb_utils.get_input_tensor_by_name(each, "text").as_numpy() for each in requests]
        vectors = self._embed([text.decode(errors="replace") for text in np.concatenate(rows).flat])
        ends = np.cumsum([len(texts) for texts in rows])
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor("embedding", share)])
            for share in np.split(vectors, ends[:-1])
        ]

    @torch.inference_mode()
    def _embed(self, texts):
        batch = self._tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        batch = batch.to(self._device)
        states = self._model(**batch).last_hidden_state.float()
        sums = (states * batch["attention_mask"].unsqueeze(-1)).sum(dim=1)
        return torch.nn.functional.normalize(sums).cpu().numpy()
