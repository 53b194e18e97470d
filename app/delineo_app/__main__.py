from delineo_app.cli import main

main()
