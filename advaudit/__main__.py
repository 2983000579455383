"""`python -m advaudit`."""

from advaudit.cli import main

if __name__ == "__main__":
    main()
