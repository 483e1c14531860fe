"""Spares workers from contending for what they share. See server/engine/sharing/."""
