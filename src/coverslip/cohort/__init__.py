"""Files, table rows, patients and labels."""
