"""The `scalebridge` command. Heavy imports stay inside commands, so that --help is quick."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The configuration file. Without one: a simulated cloud on loopback.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="scalebridge", prog_name="scalebridge")
def main() -> None:
    """An external gRPC cloud provider for the Kubernetes Cluster Autoscaler."""


@main.command()
@config_option
@click.option("--dry-run", is_flag=True, help="Serve reads; log and refuse every write.")
@click.option(
    "--log-format",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    help="auto is text on a terminal and JSON elsewhere.",
)
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info"
)
def serve(config_path: Path | None, dry_run: bool, log_format: str, log_level: str) -> None:
    """Serve the autoscaler until SIGTERM or Ctrl-C."""
    from scalebridge.cli.serving import run

    run(config_path, dry_run=dry_run, log_format=log_format, log_level=log_level)
