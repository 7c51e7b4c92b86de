"""Convert a SmolLM2 or SmolLM3 model from Hugging Face to 8-bit GGUF: to_gguf.py REPOSITORY OUTPUT

It needs gguf, numpy and huggingface_hub, where llama.cpp's own converter needs PyTorch.
"""

import json
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

Json = dict[str, Any]
Weights = NDArray[np.float32]

SPLITTERS = {"llama": "smollm", "smollm3": "smaug-bpe"}  # llama.cpp's pre-tokenizers.


def read_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """A safetensors file is an index's length, the index as JSON, and then the data."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        for name, entry in index.items():
            if name == "__metadata__":
                continue
            if entry["dtype"] != "BF16":
                sys.exit(f"error: {name} is {entry['dtype']}, and only BF16 can be converted")
            begin, end = entry["data_offsets"]
            file.seek(data_start + begin)
            # A bfloat16 is the upper half of a float32.
            halves = np.zeros(((end - begin) // 2, 2), dtype="<u2")
            halves[:, 1] = np.frombuffer(file.read(end - begin), dtype="<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def pair_rotary_rows(weights: Weights, head_size: int) -> Weights:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    order = [
        head + row + side
        for head in range(0, len(weights), head_size)
        for row in range(half)
        for side in (0, half)
    ]
    return weights[order]


def describe_network(writer: gguf.GGUFWriter, config: Json, head_size: int) -> None:
    setters = {
        "vocab_size": writer.add_vocab_size,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_hidden_layers": writer.add_block_count,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }
    for key, setter in setters.items():
        setter(config[key])
    writer.add_rope_dimension_count(head_size)


def describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, splitter: str) -> None:
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE.
    writer.add_tokenizer_pre(splitter)
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    by_id |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType["CONTROL" if token["special"] else "USER_DEFINED"]
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # And the chat template.
    if gguf.Keys.Tokenizer.ADD_BOS not in writer.kv_data[0]:
        writer.add_add_bos_token(False)  # The chat template writes the first token itself.


def convert(repository: str, output: Path) -> None:
    wanted = ["config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors"]
    folder = Path(snapshot_download(repository, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(output, arch=config["model_type"])
    writer.add_name(repository)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    describe_network(writer, config, head_size)
    describe_tokenizer(writer, folder, SPLITTERS[config["model_type"]])

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    files = sorted(folder.glob("model*.safetensors"))
    for name, weights in chain.from_iterable(map(read_tensors, files)):
        layer = names[name.removesuffix(".weight")]
        if layer.endswith((".attn_q", ".attn_k")):
            weights = pair_rotary_rows(weights, head_size)
        # llama.cpp takes the norms, which are vectors, only at full precision.
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim > 1 else "F32"]
        writer.add_tensor(f"{layer}.weight", gguf.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(sys.argv[1], Path(sys.argv[2]))
