from modsieve.cli.app import main

main()
