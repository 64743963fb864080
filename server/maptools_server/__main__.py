from maptools_server.main import main

main()
