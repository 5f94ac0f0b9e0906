"""One file layout a module. Each turns a file into a Table."""
