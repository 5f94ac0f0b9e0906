from streamtd.cli.main import main

main()
