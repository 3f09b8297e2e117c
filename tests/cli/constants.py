import sys
from pathlib import Path

from tests.helpers.video_fixtures import CLIPS_DIRECTORY

ROOT = Path(__file__).parents[2]
MQ_EXECUTABLE = Path(sys.executable).with_name("mq")
ACTION = "a man in a car"
VIDEO = CLIPS_DIRECTORY / "carphone_pristine.mp4"  # 4 s that show ACTION throughout
QUERY_ARGUMENTS = ("query", VIDEO, "-a", ACTION)
