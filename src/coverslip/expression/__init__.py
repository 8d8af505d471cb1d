"""From an expression matrix to gene-set scores and high and low groups."""
