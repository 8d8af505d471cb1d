"""Any columns of a table against survival."""
