"""Progress goes to standard error, which leaves standard output to the results."""

import sys
import time


def log(text: str) -> None:
    print(time.strftime("%T"), text, file=sys.stderr, flush=True)
