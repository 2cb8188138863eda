from mawl.cli import main

main()
