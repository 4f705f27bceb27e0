"""The process that examines one area. It takes its name and a time limit, and prints a finding a line."""

import json
import signal
import sys
from dataclasses import asdict
from importlib import import_module

from confshape.results.processes import reserve_stdout


def main() -> None:
    area, seconds = sys.argv[1:]
    # It must not hang for ever after its parent has been killed, either.
    signal.alarm(int(seconds) + 10)
    answers = reserve_stdout()
    for finding in import_module(f"{__package__}.{area}").examine():
        print(json.dumps(asdict(finding)), file=answers, flush=True)


if __name__ == "__main__":
    main()
