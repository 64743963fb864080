"""Comparing folders."""


def contents(folder):
    """Return everything below a folder by relative path: a file's bytes, or None for a folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
