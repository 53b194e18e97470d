"""One function for each step of the loop. Front ends call only these."""
