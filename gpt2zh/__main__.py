from gpt2zh.cli import main

main()
