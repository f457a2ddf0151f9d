"""Jobs: their submission, and the protocol by which workers run them."""
