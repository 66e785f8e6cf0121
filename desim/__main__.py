"""`python -m desim` is the desim command."""

from desim.cli.main import main

if __name__ == "__main__":
    main()
