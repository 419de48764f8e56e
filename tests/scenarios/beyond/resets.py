"""What Temporal 1.31 does not do, so these scenarios are played on tt-persist only."""

from tests.scenarios.by_hand import raw_scenario, start_idle


@raw_scenario
async def reset_is_deduplicated(stage):
    run = await start_idle(stage)
    again = await run.reset(4, request_id="same")
    assert (await run.reset_call(4, request_id="same")).run_id == again.run_id
