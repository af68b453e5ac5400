"""The versions of Seamline and of its plugin interface."""

__version__ = "0.1.0"
USER_AGENT = f"seamline/{__version__}"

# Goes up when the plugin interface gains something. Plugins written for a lower number keep working.
API_VERSION = 1
