"""Every command takes every preset of the groups that it has."""

from itertools import cycle, islice

import pytest

from foveate.cli import COMMANDS
from foveate.config.building import build
from foveate.config.compose import CONF, compose
from foveate.config.settings import Run, ScoringSpec, run_settings

SCORE_GROUPS = ("model", "dataset", "protocol", "logger")
RUN_GROUPS = (*SCORE_GROUPS, "method", "decoding")
OTHER_GROUPS = {
    "score": SCORE_GROUPS,
    "calibrate": (*SCORE_GROUPS, "decoding"),  # it has a method of its own
    "analyze": (*RUN_GROUPS, "analysis"),
}


def overrides_that_cover(groups):
    """Each preset at least once, in as few command lines as the largest group has presets."""
    choices = [[f"{group}={path.stem}" for path in sorted((CONF / group).glob("*.yaml"))] for group in groups]
    return islice(zip(*map(cycle, choices), strict=False), max(map(len, choices)))


@pytest.mark.slow
@pytest.mark.parametrize("command", [command for command in COMMANDS if (CONF / f"{command}.yaml").is_file()])
def test_a_command_takes_every_preset(command):
    for overrides in overrides_that_cover(OTHER_GROUPS.get(command, RUN_GROUPS)):
        configs = compose(command, overrides)
        run_settings(configs)
        specs = map(ScoringSpec.of, configs) if command == "score" else Run.of(configs, command, []).cells
        for spec in specs:
            build(spec.dataset)
            assert {f"model={spec.label.model}", f"dataset={spec.label.dataset}"} <= set(overrides)
