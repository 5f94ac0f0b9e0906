"""`streamtd simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from streamtd.cli.terminal import JsonFlag, print_facts, print_json


def simulate(
    env: Annotated[
        str, typer.Argument(metavar="ENV", help="'chain', or a Gymnasium id such as CartPole-v1.")
    ],
    model: Annotated[
        Path | None, typer.Option("--model", help="The model that acts. Without one, act randomly.")
    ] = None,
    episodes: Annotated[int, typer.Option(help="How many episodes to run.")] = 20,
    max_steps: Annotated[
        int | None, typer.Option(help="Replace the environment's time limit.")
    ] = None,
    epsilon: Annotated[float, typer.Option(help="The chance of a random action.")] = 0.0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same episodes.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Log to this .csv file or .h5 store.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run episodes with a model or random actions, report the return, and log them."""
    from streamtd import simulation

    rollouts = simulation.simulate(
        env,
        model,
        episodes=episodes,
        max_steps=max_steps,
        epsilon=epsilon,
        seed=seed,
        output=output,
        overwrite=overwrite,
    )
    summary = rollouts.summary()
    if as_json:
        print_json({"env": env, **summary, "output": output})
        return
    error = "" if episodes == 1 else f" ± {summary['return_error']:.2g} (standard error)"
    facts = [
        ("environment", env),
        ("actions", "random" if model is None else model),
        ("mean return", f"{summary['mean_return']:.5g}{error}"),
        ("mean steps", f"{summary['mean_steps']:.5g}"),
        ("terminated", f"{rollouts.terminated.sum():,} of {episodes:,} episodes"),
    ]
    wrote = [("wrote", f"{output} ({summary['transitions']:,} transitions)")]
    print_facts(facts + wrote if output else facts)
