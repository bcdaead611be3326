"""Plug-ins for inference engines, which find them through entry points."""
