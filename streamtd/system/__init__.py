"""What any program needs of the machine: files, memory, cores and clocks."""
