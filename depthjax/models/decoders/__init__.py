"""Decoders: feature maps to the input of the depth head."""
