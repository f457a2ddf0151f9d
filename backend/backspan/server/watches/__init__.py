"""Watched jobs: their ranks' reports, the live page's data, requests for captures, and alerts."""
