"""Differential item functioning (DIF): whether equally able examinees of different groups score alike."""
