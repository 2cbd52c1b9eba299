"""Checks for conventions that predictions and targets do not share, for arrays and files alike."""
