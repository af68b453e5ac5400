"""The names of the log events that more than one package uses. docs/log.md describes their data.

Stored logs hold these strings, so they never change.
"""

from typing import Final

SESSION_START: Final = "session/start"
SESSION_MOVE: Final = "session/move"
SESSION_PLACE: Final = "session/place"
SESSION_LOST: Final = "session/lost"
SESSION_OBSERVED: Final = "session/observed"
SESSION_NOTICE: Final = "session/notice"

TURN_START: Final = "turn/start"
TURN_MODEL: Final = "turn/model"
TURN_END: Final = "turn/end"

USER_MESSAGE: Final = "user/message"
USER_ASK: Final = "user/ask"
USER_ANSWER: Final = "user/answer"
USER_DISPLAY: Final = "user/display"

REQUEST_HEADER: Final = "request/header"
REQUEST_SENT: Final = "request/sent"
REQUEST_REPLY: Final = "request/reply"
REQUEST_RETRY: Final = "request/retry"

ASSISTANT_CHUNK: Final = "assistant/chunk"
ASSISTANT_MESSAGE: Final = "assistant/message"

TOOL_CALL: Final = "tool/call"
TOOL_RESULT: Final = "tool/result"
TOOL_DENIED: Final = "tool/denied"
TOOL_REPAIRED: Final = "tool/repaired"
TOOL_MASKED: Final = "tool/masked"
GUARD_BROKEN: Final = "guard/broken"

SUBAGENT_START: Final = "subagent/start"
SUBAGENT_EVENT: Final = "subagent/event"
SUBAGENT_END: Final = "subagent/end"

MODEL_WINDOW: Final = "model/window"
HISTORY_REPLACE: Final = "history/replace"
USAGE_EXTRA: Final = "usage/extra"
FS_DIFF: Final = "fs/diff"
FILE_SHOWN: Final = "file/shown"
SKILL_LOADED: Final = "skill/loaded"
REPLAY_TURN: Final = "replay/turn"
WORKER_START: Final = "worker/start"
JOB_STARTED: Final = "job/started"
SHELL_OPENED: Final = "shell/opened"
TERMINAL_OPENED: Final = "terminal/opened"
