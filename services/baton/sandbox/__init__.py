"""Runs code that nobody has reviewed. docs/explanation/security.md says what is protected."""

from baton.sandbox.execution import Execution, Workspace
from baton.sandbox.sandbox import Sandbox

__all__ = ["Execution", "Sandbox", "Workspace"]
