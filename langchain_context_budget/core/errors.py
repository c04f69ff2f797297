"""The errors that this library raises. No message holds conversation content."""


def env_name(setting: str) -> str:
    """The variable by which an error names a setting."""
    return f"CONTEXT_BUDGET_{setting.upper()}"


class ContextBudgetError(Exception):
    """The base of every error of this library."""


class ConfigurationError(ContextBudgetError, ValueError):
    """A setting is missing, unreadable or at odds with another."""


class InputError(ContextBudgetError, ValueError):
    """A file or conversation that was handed in cannot be read."""
