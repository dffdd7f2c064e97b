from anon_jax.cli.main import main

main()
