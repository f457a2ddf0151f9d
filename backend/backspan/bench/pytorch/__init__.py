"""The measured process. Nothing else in `bench` imports torch."""
