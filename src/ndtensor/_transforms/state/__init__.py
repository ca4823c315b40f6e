"""The Python state that a function depends on: finding it, guarding it, and putting it back."""
