"""Ops that rearrange elements: views, joins, splits and padding."""
