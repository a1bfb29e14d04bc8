import pytest
import torch
import transformers

from ccm_lib.vision.backbones import load_backbone, pick_device, pick_precision


def test_patches_append_the_mean_patch_token_to_the_class_token(monkeypatch):
    sources = []
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.Dinov2Model(config).eval()
    monkeypatch.setattr(
        transformers.AutoModel, "from_pretrained", lambda name: sources.append(name) or model
    )
    plain, wider = load_backbone("dinov2-small"), load_backbone("dinov2-small+patches")
    pixels = torch.rand(2, 3, 28, 28, generator=torch.Generator().manual_seed(0))
    tokens = model((pixels - plain.mean) / plain.std).last_hidden_state

    assert sources == ["facebook/dinov2-small"] * 2
    assert (plain.n_features, wider.n_features) == (8, 16)
    torch.testing.assert_close(plain(pixels), tokens[:, 0])
    torch.testing.assert_close(wider(pixels), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    assert plain.fingerprint() != wider.fingerprint()


def test_a_model_of_fixed_input_size_takes_any_size():
    backbone = load_backbone("test_vit", pretrained=False)
    grey = [torch.full((1, 3, side, side), 0.3) for side in (168, 160)]
    torch.testing.assert_close(*map(backbone, grey))


def test_the_environment_chooses_the_device(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    for setting, expected in {"": "mps", " CPU": "cpu"}.items():
        monkeypatch.setenv("CCM_DEVICE", setting)
        assert pick_device().type == expected
    monkeypatch.setenv("CCM_DEVICE", "cuda:1")
    with pytest.raises(ValueError, match="'cuda:1'.*only cpu or mps"):
        pick_device()


def test_a_pytorch_that_cannot_list_its_abilities_uses_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    assert pick_precision(torch.device("cpu")) == "float32"
