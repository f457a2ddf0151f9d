"""What differs for a recording of samples, such as Julia's: its links, labels and phases come with it."""
