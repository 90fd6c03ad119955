from conceptgauge.cli import main

main()
