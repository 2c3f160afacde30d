"""The endpoint that gives second opinions."""

from typing import Annotated

from msgspec import Meta

from monitor.config.secrets import Discreet


class OpinionSettings(Discreet, frozen=True):
    """Second opinions"""

    opinion_url: Annotated[
        str | None, Meta(description="OpenAI-compatible endpoint to ask, such as http://127.0.0.1:11434/v1")
    ] = None
    opinion_model: Annotated[str | None, Meta(description="model to ask there")] = None
    opinion_key: Annotated[str | None, Meta(description="its API key")] = None
    opinion_key_file: Annotated[str | None, Meta(description="file that holds that key")] = None
    opinion_check: Annotated[bool, Meta(description="use a model only if it answers a few fixed questions right")] = (
        True
    )
    opinion_timeout: Annotated[float, Meta(gt=0, le=3600, description="seconds to wait for one answer")] = 30.0
