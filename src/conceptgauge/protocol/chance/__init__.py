"""The ways to make chance: worlds like the real one, in which the explanation means nothing.

A metric runs its own formula on these, and gives the scores to `Chance.from_draws`. The numbers are drawn with NumPy
and then uploaded, so that they are the same on every device.
"""
