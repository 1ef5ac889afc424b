"""The location of the style sheets and scripts that the report embeds and `covey browse` serves."""

from pathlib import Path

STATIC_DIRECTORY = Path(__file__).with_name("static")
