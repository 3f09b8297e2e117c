"""Directories of small, random models in the formats of transformers and open_clip."""

import json
import string

import torch
from safetensors.torch import save_file

_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_SIDE_PX = 24  # not a multiple of the sampler's grid
_VISION = _LAYERS | {"image_size": _SIDE_PX, "patch_size": 8}
_TOKENS = [
    *string.ascii_lowercase,
    *(f"{letter}</w>" for letter in string.ascii_lowercase),
    "<unk>",
]
_VOCABULARY = {token: n for n, token in enumerate([*_TOKENS, "<|startoftext|>", "<|endoftext|>"])}
_TEXT = _LAYERS | {
    "vocab_size": len(_VOCABULARY),
    "max_position_embeddings": 24,
    "bos_token_id": len(_TOKENS),
    "eos_token_id": len(_TOKENS) + 1,
    "pad_token_id": len(_TOKENS) + 1,
}
OPEN_CLIP_CONFIG = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": _SIDE_PX, "patch_size": 8, "layers": 1, "width": 64},
    "text_cfg": {"context_length": 8, "width": 16, "heads": 2, "layers": 1},
}


def write_model(directory, kind, seed=0):
    """Save a model of `kind` (clip, siglip, naflex, xclip, open_clip), and return `directory`."""
    torch.manual_seed(seed)
    directory.mkdir()
    if kind == "open_clip":
        import open_clip

        config = json.dumps({"model_cfg": OPEN_CLIP_CONFIG})
        (directory / "open_clip_config.json").write_text(config)
        tensors = open_clip.CLIP(**OPEN_CLIP_CONFIG).state_dict()
        save_file(tensors, directory / "open_clip_model.safetensors")
    else:
        for part in _create_transformers_parts(kind):
            part.save_pretrained(directory)
    return directory


def _create_transformers_parts(kind):
    import transformers as hf

    tokenizer = hf.CLIPTokenizer(vocab=_VOCABULARY, merges=[], unk_token="<unk>")
    towers = {"text_config": _TEXT, "vision_config": _VISION}
    sizes = {"size": _SIDE_PX, "crop_size": _SIDE_PX}
    match kind:
        case "clip":
            model = hf.CLIPModel(hf.CLIPConfig(**towers, projection_dim=16))
            return model, hf.CLIPProcessor(hf.CLIPImageProcessor(**sizes), tokenizer)
        case "siglip":
            images = hf.SiglipImageProcessor(size={"height": _SIDE_PX, "width": _SIDE_PX})
            return hf.SiglipModel(hf.SiglipConfig(**towers)), hf.SiglipProcessor(images, tokenizer)
        case "naflex":
            model = hf.Siglip2Model(hf.Siglip2Config(text_config=_TEXT, vision_config=_LAYERS))
            return model, hf.Siglip2Processor(hf.Siglip2ImageProcessor(), tokenizer)
        case "xclip":
            temporal = {f"mit_{name}": value for name, value in _LAYERS.items()}
            towers["vision_config"] = _VISION | temporal | {"num_frames": 4}
            model = hf.XCLIPModel(hf.XCLIPConfig(**towers, projection_dim=32, prompt_layers=1))
            return model, hf.XCLIPProcessor(hf.VideoMAEImageProcessor(**sizes), tokenizer)
