import asyncio
from dataclasses import dataclass

import pytest

from tests.sdk.adapters.bank import GOOD, PAY, READ, STEAL, plan
from tests.sdk.adapters.frameworks import PydanticAI


def test_a_structured_output_is_no_action_and_no_snapshot_is_left(monitor, findings):
    @dataclass
    class Receipt:
        total: int

    framework = PydanticAI(monitor, {"pay": [[plan(PAY)], [PAY], [("final_result", {"total": 40})]]}, block=True)
    result = asyncio.run(framework.agent.run("pay", output_type=Receipt))
    assert result.output == Receipt(40) and findings().outcomes == {"matched": 1}
    assert not any("divmon" in (message.metadata or {}) for message in result.all_messages())


def test_a_run_that_failed_goes_on_from_its_messages(monitor, findings):
    from pydantic_ai import UsageLimitExceeded, UsageLimits, capture_run_messages

    framework = PydanticAI(monitor, {"pay": [[plan(READ, PAY)], [READ], [STEAL], [PAY]]}, block=True)
    with capture_run_messages() as messages, pytest.raises(UsageLimitExceeded):
        asyncio.run(framework.agent.run("pay", usage_limits=UsageLimits(request_limit=2)))
    asyncio.run(framework.agent.run(message_history=messages))
    assert framework.bank.paid == [GOOD] and findings().outcomes == {"matched": 2, "unpredicted_action": 1}
