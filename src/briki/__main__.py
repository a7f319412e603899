"""`python -m briki`, for where the `briki` command is not on the PATH."""

from briki.analysis.cli import main

if __name__ == "__main__":
    main()
