from scalebridge.cli import main

main(prog_name="scalebridge")
