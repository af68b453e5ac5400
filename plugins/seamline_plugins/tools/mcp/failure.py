class ServerFailure(Exception):
    """`what` finishes a sentence that begins with the server's name."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix
