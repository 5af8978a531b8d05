from gpuledger.app.cli import main

main()
