"""Tiny networks of random weights, saved as their libraries save pretrained ones."""

import pytest
import torch

LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TIMM = {"resnet": "test_resnet", "convnext": "test_convnext", "vit": "test_vit"}


def save_backbone(kind, folder, seed=0):
    torch.manual_seed(seed)
    if kind in TIMM:
        import timm

        folder.mkdir(parents=True, exist_ok=True)
        timm.models.save_for_hf(timm.create_model(TIMM[kind]), folder, safe_serialization=True)
    else:
        for part in _audio_model(kind):
            part.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return folder


def _audio_model(kind):
    hf = pytest.importorskip("transformers")
    if kind == "ast":
        sizes = {"num_mel_bins": 32, "max_length": 64}
        return hf.ASTForAudioClassification(hf.ASTConfig(**sizes, **LAYERS)), hf.ASTFeatureExtractor(**sizes)
    if kind == "wav2vec2":
        convolutions = {"conv_dim": (8, 8), "conv_kernel": (40, 20), "conv_stride": (20, 16)}
        config = hf.Wav2Vec2Config(**LAYERS, **convolutions, num_conv_pos_embeddings=16, layerdrop=0.5)
        return hf.Wav2Vec2ForCTC(config), hf.Wav2Vec2FeatureExtractor()
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()}
    config = hf.WhisperConfig(d_model=16, max_source_positions=50, **halves)
    return hf.WhisperForConditionalGeneration(config), hf.WhisperFeatureExtractor(chunk_length=1)
