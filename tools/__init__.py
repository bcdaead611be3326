"""What `./dev` and `pip install` run. None of it ships in the package."""
