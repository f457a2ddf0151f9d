"""Lets `python -m backspan` stand for the `backspan` command."""

from backspan.cli.main import main

if __name__ == "__main__":
    main()
