"""`modsieve run` and `modsieve demo`."""

import typer

from modsieve.cli.options import DeviceOption, PolicyOption, PrecisionOption
from modsieve.cli.output import JsonOption
from modsieve.cli.service import prepare_service

app = typer.Typer()


@app.command(
    "run",
    add_help_option=False,  # the settings define the flags and their help
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def run_worker(context: typer.Context) -> None:
    """Read posts from Kafka and publish a verdict for each."""
    from modsieve.stream.settings import load_settings

    settings = load_settings(context.args)
    source = prepare_service(settings)
    from modsieve.server.process import run_service
    from modsieve.stream.multiprocess import create_worker

    run_service(lambda: create_worker(settings, source))


@app.command("demo")
def run_demo(
    policy: PolicyOption = "default",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Send sample posts through the real worker, on an embedded broker."""
    from modsieve.cli.demo import show_demo

    show_demo(policy, device, precision, as_json)
