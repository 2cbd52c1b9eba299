"""Reader for the CSV files and the class hierarchy of Open Images."""
