from gpusketch.cli import main

main()
