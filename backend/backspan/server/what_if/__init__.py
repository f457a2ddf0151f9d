"""What-if questions about stored runs."""
