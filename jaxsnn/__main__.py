from jaxsnn.cli.app import main

main()
