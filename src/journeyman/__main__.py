import os
import sys

if __name__ == "__main__":
    if sys.path[0] == os.getcwd():  # or a stray click.py in the current folder would be run
        del sys.path[0]
    from journeyman.cli import main

    main(prog_name="journeyman")
