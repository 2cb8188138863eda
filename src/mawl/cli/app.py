"""The table of commands."""

import typer

from mawl.cli import (
    approvals,
    compare,
    coverage,
    demo,
    doctor,
    evaluate,
    export,
    inspect,
    lab,
    mcp,
    policy,
    problems,
    prompts,
    replay,
    run,
    runs,
    scenarios,
    serve,
    state,
    stop,
    test,
)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def mawl() -> None:
    """Trace, govern and score multi-agent apps."""


app.command()(demo.demo)
app.command(context_settings=run.PASS_THROUGH)(run.run)
app.command(cls=replay.Command)(replay.replay)
app.command("test")(test.run_specs)
app.command()(export.export)
app.command()(scenarios.eval_workflow)
app.command()(doctor.doctor)
app.add_typer(prompts.app, name="prompts")
app.add_typer(state.app, name="state")
app.add_typer(approvals.app, name="approvals")
app.command()(stop.stop)
app.command()(stop.resume)
app.add_typer(lab.app, name="lab")
app.add_typer(mcp.app, name="mcp")
app.command()(serve.serve)
app.command()(evaluate.evaluate)
app.command()(runs.runs)
app.registered_commands += problems.app.registered_commands
app.add_typer(runs.trace, name="trace")
app.command()(runs.graph)
app.command()(compare.compare)
policy.app.command()(coverage.coverage)
app.add_typer(policy.app, name="policy")
app.add_typer(inspect.permissions, name="permissions")
app.add_typer(inspect.inspect, name="inspect")
app.add_typer(inspect.agents, name="agents")
app.add_typer(inspect.workflow, name="workflow")
app.add_typer(inspect.task, name="task")
