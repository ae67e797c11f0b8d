"""Typed settings. Each field carries its own line of the configuration reference."""

from milterd.config.loading import SYSTEM_CONFIG, SYSTEM_STATE, Config, load_config

__all__ = ["SYSTEM_CONFIG", "SYSTEM_STATE", "Config", "load_config"]
