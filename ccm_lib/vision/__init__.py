"""Images to predictions: backbones, their feature cache, concept models and training."""
