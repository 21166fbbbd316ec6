"""The devices that run steps."""
