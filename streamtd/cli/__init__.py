"""The command line. Heavy imports wait inside command bodies, so that --help is quick."""
