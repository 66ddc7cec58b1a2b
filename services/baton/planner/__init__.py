"""Turns a goal into a valid plan with checks, and revises a plan that failed."""
