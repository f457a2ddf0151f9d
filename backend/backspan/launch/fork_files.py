"""The files through which a launcher and its fork server talk."""

# The two named pipes in the server's folder.
ORDERS, REPLIES = "orders", "replies"
# This file appears in the folder of a process that would have run differently had it imported torch by itself.
NEEDS_FRESH = "needs-fresh"
