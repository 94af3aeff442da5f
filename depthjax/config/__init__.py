"""Configs: every key, the papers' recipes, and how a config is read and checked."""
