import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from ccm_lib.vision import features
from ccm_lib.vision.backbones import Backbone, load_backbone, pick_precision
from ccm_lib.vision.features import extract_features
from ccm_lib.vision.images import ImageError, ImageSet


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CCM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{i}.png" for i in range(40)]
    pixels = np.random.default_rng(0).integers(256, size=(40, 12, 12, 3), dtype="u1")
    for path, values in zip(paths, pixels, strict=True):
        Image.fromarray(values).save(path)
    return paths


def counting_backbone(seed=0):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    backbone = Backbone(network, 4, "tiny")
    backbone.batches = []
    network.register_forward_pre_hook(lambda _, x: backbone.batches.append(len(x[0])))
    return backbone


def extract(paths, size=8, weights=0, precision="float32", **options):
    """The features, and how many images went through the network."""
    backbone = counting_backbone(weights)
    images = ImageSet(paths, size, **options)
    return extract_features(images, backbone, precision=precision), sum(backbone.batches)


def test_features_equal_a_plain_forward_pass_and_are_computed_once(paths):
    first, computed = extract(paths + paths[:3], sigma=0.1)
    direct = counting_backbone()(torch.stack(list(ImageSet(paths + paths[:3], 8, sigma=0.1))))
    np.testing.assert_allclose(first, direct.detach(), atol=1e-5)
    again, recomputed = extract(paths[::-1], sigma=0.1)
    np.testing.assert_array_equal(again[::-1], first[:40])
    assert (computed, recomputed) == (40, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"weights": 1},
        {"size": 10},
        {"sigma": 0.2},
        {"seed": 1},
        {"precision": "bfloat16"},
        {"boxes": [[0, 0, 6, 6]] * 40},
    ],
)
def test_whatever_changes_a_feature_misses_the_cache(paths, change):
    before, _ = extract(paths, sigma=0.1)
    after, computed = extract(paths, **{"sigma": 0.1} | change)
    assert computed == 40 and not np.array_equal(before, after)


def test_only_an_edited_image_is_computed_again(paths):
    before, _ = extract(paths)
    Image.new("RGB", (12, 12), "red").save(paths[7])
    after, computed = extract(paths, seed=5)
    assert computed == 1
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == [7]


def test_a_truncated_file_is_named_and_earlier_work_is_kept(paths):
    whole = paths[35].read_bytes()
    paths[35].write_bytes(whole[:100])
    with pytest.raises(ImageError, match=r"35\.png"):
        extract(paths)
    paths[35].write_bytes(whole)
    assert extract(paths)[1] == 8
    paths[3].unlink()
    with pytest.raises(ImageError, match=r"3\.png"):
        extract(paths)


def test_a_run_killed_while_writing_resumes_from_its_whole_shards(paths, cache, monkeypatch):
    monkeypatch.setattr(features, "_SHARD_SIZE", 16)
    save = np.savez

    def die_after_one_shard(file, **arrays):
        if any(cache.rglob("*.npz")):
            file.write(b"PK\x03\x04 half a shard")
            raise KeyboardInterrupt
        save(file, **arrays)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "savez", die_after_one_shard)
        extract(paths)
    resumed, computed = extract(paths)
    direct = counting_backbone()(torch.stack(list(ImageSet(paths, 8))))
    np.testing.assert_allclose(resumed, direct.detach(), atol=1e-5)
    assert computed == 24


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_shard_is_never_a_hit(paths, cache, damage):
    before, _ = extract(paths)
    (shard,) = cache.rglob("*.npz")
    content = shard.read_bytes()
    flipped = content.replace(before[5].tobytes(), before[6].tobytes())
    shard.write_bytes(content[:500] if damage == "cut" else flipped)
    after, computed = extract(paths)
    np.testing.assert_array_equal(after, before)
    assert computed == 40


def test_an_unknown_format_is_refused(paths, cache):
    extract(paths)
    np.savez(next(cache.rglob("*.npz")), format_version=99)
    with pytest.raises(RuntimeError, match="cache format 99"):
        extract(paths)


def test_images_stream_in_small_batches(paths):
    backbone = counting_backbone()
    extract_features(ImageSet(paths, 8), backbone)
    assert backbone.batches == [16, 16, 8]


def test_the_untrained_backbone_is_always_the_same(paths):
    assert load_backbone("untrained").fingerprint() == load_backbone("untrained").fingerprint()
    assert np.isfinite(extract_features(ImageSet(paths[:2], 32), "untrained")).all()
    with pytest.raises(ValueError, match="'resnet19'"):
        load_backbone("resnet19")


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_used_only_where_it_is_native(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert pick_precision(torch.device("cpu")) == expected
