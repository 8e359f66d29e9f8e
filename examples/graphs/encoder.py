"""A transformer encoder from library operators, checked against `transformers`.

It downloads sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0). Run `make encoder`, or with
`transformers` and `torch` installed, `python encoder.py [DEVICE]`.
"""

import sys

import numpy as np
import torch
import transformers

import opsmith as om
from opsmith import library

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiler turns plain loops into vector code.",
    "Loops become SIMD instructions when they are compiled.",
    "The kettle is boiling.",
]


def encoder_graph(pretrained):
    config = pretrained.config
    weights = {name: value.numpy() for name, value in pretrained.state_dict().items()}
    heads, head_size = config.num_attention_heads, config.hidden_size // config.num_attention_heads

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return library.layer_norm(x, scale, shift, config.layer_norm_eps)

    def by_heads(x, axes):
        return library.transpose(library.reshape(x, (None, None, heads, head_size)), axes)

    def attend(x, hidden, name):
        q = by_heads(linear(x, f"{name}.query") * head_size**-0.5, (0, 2, 1, 3))
        k = by_heads(linear(x, f"{name}.key"), (0, 2, 3, 1))
        v = by_heads(linear(x, f"{name}.value"), (0, 2, 1, 3))
        mixed = library.softmax(q @ k + hidden) @ v
        return library.reshape(library.transpose(mixed, (0, 2, 1, 3)), (None, None, -1))

    def forward(tokens, positions, mask):
        hidden = library.reshape(library.cast(1 - mask, om.float32) * -1e30, (None, 1, 1, -1))
        x = library.take(weights["embeddings.word_embeddings.weight"], tokens)
        x += weights["embeddings.token_type_embeddings.weight"][0]
        x += library.take(weights["embeddings.position_embeddings.weight"], positions)
        x = norm(x, "embeddings")
        for layer in (f"encoder.layer.{k}" for k in range(config.num_hidden_layers)):
            mixed = attend(x, hidden, f"{layer}.attention.self")
            x = norm(
                x + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output"
            )
            wide = library.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(x + linear(wide, f"{layer}.output.dense"), f"{layer}.output")
        return x

    each_token = om.TensorType(om.int64, ["batch", "tokens"])
    return om.Graph(
        "encoder", forward, [each_token, om.TensorType(om.int64, ["tokens"]), each_token]
    )


def main(device="auto"):
    pretrained = transformers.AutoModel.from_pretrained(NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = om.InferenceSession(device).compile(encoder_graph(pretrained))
    print(model.explain().splitlines()[0])
    for sentences in [" ".join(SENTENCES * k) for k in range(1, 9)], SENTENCES:
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        tokens, mask = batch["input_ids"].numpy(), batch["attention_mask"].numpy()
        states = model(tokens, np.arange(tokens.shape[1]), mask)
        with torch.no_grad():
            error = np.abs(states - pretrained(**batch).last_hidden_state.numpy()).max()
        print(
            f"{tokens.shape[0]} x {tokens.shape[1]} tokens: at most {error:.1e} from transformers"
        )
        assert error < 1e-4
    means = (states * mask[..., None]).sum(1)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    for sentence, likeness in zip(SENTENCES, means @ means[0], strict=True):
        print(f"{likeness:5.2f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])
