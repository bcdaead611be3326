"""Stands in for MoonshotAI's checkpoint-engine. Uninstall that first: the two share this folder."""

from rollcast.compat import install

install()
