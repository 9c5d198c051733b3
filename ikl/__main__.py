"""`python -m ikl`."""

from ikl.cli import main

if __name__ == "__main__":
    main()
