"""List the vectors that catch each mistake: `python -m tests.runtimes.reference`."""

from tests.runtimes.reference.mistakes import catalogue, planted
from tests.runtimes.reference.runner import passes, reaching

if __name__ == "__main__":
    for mistake in catalogue():
        with_it = reaching(mistake)
        with planted(mistake):
            print(f"{mistake}:", *(name for name in with_it if not passes(name)), flush=True)
