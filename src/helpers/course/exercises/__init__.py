"""What an exercise is, and how one is found by name."""

from .kinds import Choice, Exercise, Locate, Predict, Repair

__all__ = ["Choice", "Exercise", "Locate", "Predict", "Repair"]
