"""The `journeyman` command. A subcommand's module loads only when it is used."""

import importlib
import os
import sys
from typing import Any

import click

# Each name has its module, and its line in the help.
COMMANDS = {
    "ask": ("ask", "Answer one question, showing each tool call."),
    "chat": ("chat", "Talk with an agent."),
    "resume": ("ask", "Continue a run that is paused, interrupted or failed."),
    "runs": ("runs", "List or search the runs in the journal."),
    "show": ("runs", "Show each step of a run, with its time, tokens and cost."),
    "approve": ("answers", "Let a waiting call run."),
    "deny": ("answers", "Refuse a waiting call."),
    "resolve": ("answers", "Answer a question, or supply an unknown outcome."),
    "cancel": ("answers", "End a run for good."),
    "eval": ("evaluate", "Run an agent on a file of cases, and check the results."),
    "fixture": ("runs", "Save a run as a fixture that a test can replay."),
    "init": ("starter", "Write a small working project."),
    "serve": ("serving", "Serve agents over HTTP, with a web console."),
    "keys": ("keys", "Create, list and revoke the server's keys."),
    "worker": ("serving", "Drive runs that servers hand to Temporal."),
    "index": ("documents", "Index a folder of documents, for `ask --docs`."),
    "mcp": ("mcp_server", "Serve an agent, or its tools, over MCP."),
    "journal": ("upkeep", "Export, import, fork, delete or prune runs, and set budgets."),
}


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would put files for a * in a question, and a key for its $NAME.
        return super().main(*args, **options, windows_expand_args=False)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"journeyman.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, about) for name, (_, about) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        from journeyman.cli.environment import load_env
        from journeyman.cli.terminal import prepare, say
        from journeyman.errors import JourneymanError, UsageError

        prepare()
        try:
            load_env()
            return super().invoke(ctx)
        except BrokenPipeError:  # the reader has left, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except (JourneymanError, OSError) as error:
            say(f"Error: {error}", color="red")
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except (KeyboardInterrupt, click.Abort):
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="journeyman")
def main() -> None:
    """Run AI agents, and look after their runs.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 paused, 130 interrupted.
    """
