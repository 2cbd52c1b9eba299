"""Parse and validate the predictions and targets that users pass, and split them into blocks."""
