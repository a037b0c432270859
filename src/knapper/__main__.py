from knapper.cli import main

main()
