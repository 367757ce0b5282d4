from hpctensor.cli.main import main

main()
