"""The `sessions` seam: stores each session as a log of events, from which every model request is built."""

from seamline.sessions.history import History
from seamline.sessions.recording import Exchange, Recording
from seamline.sessions.seam import DeniedPath, DeniedPaths, Sessions
from seamline.sessions.session import Denied, Permit, Session
from seamline.sessions.sharing import BorrowedLog, LendableLog, Loan, SharedStore, Visit
from seamline.sessions.store import Damage, Event, Log, SessionStore, Summary

__all__ = [
    "BorrowedLog",
    "Damage",
    "Denied",
    "DeniedPath",
    "DeniedPaths",
    "Event",
    "Exchange",
    "History",
    "LendableLog",
    "Loan",
    "Log",
    "Permit",
    "Recording",
    "Session",
    "SessionStore",
    "Sessions",
    "SharedStore",
    "Summary",
    "Visit",
]
