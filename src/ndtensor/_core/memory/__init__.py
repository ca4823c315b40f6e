"""Storage, views, writes, transfers and exports, and the copy-on-write that protects saved values."""
