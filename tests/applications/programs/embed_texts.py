"""fastembed embeds sentences of several lengths, in this process and in two workers."""

import sys

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download

NAME = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on the couch.",
    "Interest rates rose again this quarter, and the markets fell sharply after the announcement.",
    "Hello.",
    "A long text is cut into many tokens. " * 12,
]

if __name__ == "__main__":
    folder = snapshot_download(NAME, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
    model = TextEmbedding(NAME, specific_model_path=folder)
    here, in_workers = list(model.embed(TEXTS)), list(model.embed(TEXTS, batch_size=2, parallel=2))
    np.savez(sys.argv[1], here=here, in_workers=in_workers)
