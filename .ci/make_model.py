"""Write SmolLM2-135M-Instruct (Apache 2.0) as a GGUF file. llama.cpp's converter needs torch."""

import json
import os
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZED = gguf.GGMLQuantizationType.Q8_0


def download(name):
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(download("tokenizer.json"))
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def from_bfloat16(tensor):
    """Such a number is the upper half of a float32."""
    halves = np.frombuffer(tensor["data"], "<u2")
    return np.left_shift(halves, 16, dtype="<u4").view("<f4").reshape(tensor["shape"])


def interleaved(weights, heads):
    """For rotary embeddings, llama.cpp pairs neighbouring rows of a head, and not its halves."""
    rows = np.arange(len(weights)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weights[rows.ravel()]


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in safetensors.deserialize(download("model.safetensors")):
        weights, stored_as = from_bfloat16(tensor), names.get_name(name, try_suffixes=[".weight"])
        if ".q_proj." in name:
            weights = interleaved(weights, config["num_attention_heads"])
        elif ".k_proj." in name:
            weights = interleaved(weights, config["num_key_value_heads"])
        if weights.ndim == 1:
            writer.add_tensor(stored_as, weights)
        else:
            writer.add_tensor(stored_as, gguf.quantize(weights, QUANTIZED), raw_dtype=QUANTIZED)


if __name__ == "__main__":
    writer, config = gguf.GGUFWriter(sys.argv[1], "llama"), json.loads(download("config.json"))
    for add in (add_shape, add_tokenizer, add_weights):
        add(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
