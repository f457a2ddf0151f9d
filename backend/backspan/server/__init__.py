"""The service: a folder for each feature. It never imports torch."""
