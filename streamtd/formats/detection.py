from contextlib import contextmanager
from streamtd.formats.layouts.delimited import open_delimited


def dataset_folder(path):
    return None


@contextmanager
def open_table(path, options):
    yield open_delimited(path, options)
