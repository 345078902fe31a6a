"""Reading and writing files of rows, turning their columns into features, and describing clusters in those columns."""
