"""How encoders and decisions move when slides and scanners vary, and holding them still."""
